FROM python:3.11-slim

# cpu, or one of PyTorch's CUDA builds, such as cu130.
ARG TORCH=cpu

COPY constraints.txt /src/
RUN pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" \
    "$(grep '^torch==' /src/constraints.txt)"

COPY pyproject.toml README.md /src/
COPY src /src/src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[serve,postgres]"

COPY docker/start.sh /usr/local/bin/start.sh
RUN useradd --create-home --uid 1000 elvis && install --directory --owner elvis /project
USER elvis
WORKDIR /project
# The weights of the encoder `fast`. The default one's are 1.5 GB, and are fetched on first use.
RUN python -c "from puelvis.encoders.names import RESNET18; RESNET18.load()"
ENTRYPOINT ["start.sh"]
CMD ["puelvis", "--help"]
