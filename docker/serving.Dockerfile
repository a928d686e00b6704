# Serves a built-in model from a folder, without torch, Lightning, MLflow or Optuna.
FROM python:3.11-slim

COPY constraints.txt docker/serving.txt /src/
RUN pip install --no-cache-dir --no-compile --constraint /src/constraints.txt \
    --requirement /src/serving.txt

COPY pyproject.toml README.md /src/
COPY src /src/src
# The import compiles the modules that the server uses, and no others.
RUN pip install --no-cache-dir --no-deps /src && \
    python -c "import puelvis.cli.main, puelvis.site.serving.app, puelvis.site.serving.server"

RUN useradd --create-home --uid 1000 elvis
USER elvis
WORKDIR /home/elvis
ENTRYPOINT ["puelvis", "serve", "--host", "0.0.0.0"]
CMD ["/model", "--photos", "/photos", "--choices", "choices.parquet"]
