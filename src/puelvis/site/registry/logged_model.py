"""Logs a saved model as an MLflow model, which carries the code that reads it."""

import io
import shutil
import sys
import tempfile
import warnings
from functools import cache
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from puelvis.core.plugins import own_modules
from puelvis.site.model.folder import read_manifest
from puelvis.tracking.store import Store

NAME = "model"
"""The model is found as runs:/ID/model."""
REQUIRED = (
    *("mlflow", "numpy", "pandas", "pyarrow", "scipy", "narwhals", "pydantic"),
    *("safetensors", "filelock", "pillow", "psutil", "charset-normalizer"),
)
"""What explaining imports, as a test checks. Not pu-elvis: anyone could claim that name."""
_PACKAGE = Path(__file__).parents[2]
_PAIR = [ColSpec("string", "user"), ColSpec("string", "item")]
"""MLflow reads CSV only by plain types. Its server turns JSON's numbers into text."""
_PICK = [
    ColSpec("long", "rank", required=False),
    ColSpec("string", "photo", required=False),
    ColSpec("double", "score", required=False),
    ColSpec("boolean", "personalised"),
    ColSpec("string", "status"),
]
_SIGNATURE = ModelSignature(
    Schema([*_PAIR]), Schema([*_PAIR, *_PICK]), ParamSchema([ParamSpec("k", "long", 3)])
)


def upload_model(store: Store, run_id: str, saved: Path) -> str:
    """Make the saved model the output of a run, and return its id."""
    client, run = store.client, store.client.get_run(run_id)
    while interrupted := logged_model(store, run.info.experiment_id, run_id):
        client.delete_logged_model(interrupted.model_id)
    tags = {name: run.data.tags.get(name, "") for name in ("city", "model", "sampler", "synthetic")}
    logged = client.create_logged_model(run.info.experiment_id, NAME, run_id, tags, run.data.params)
    about = Model(logged.artifact_location, run_id, model_id=logged.model_id)
    with tempfile.TemporaryDirectory(dir=saved.parent) as scratch:
        client.log_model_artifacts(logged.model_id, str(_pack(saved, about, Path(scratch))))
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_id)


def logged_model(store: Store, experiment_id: str, run_id: str) -> LoggedModel | None:
    query = f"name = '{NAME}' and source_run_id = '{run_id}'"
    return next(iter(store.client.search_logged_models([experiment_id], query)), None)


def write_code(folder: Path) -> Path:
    """Write today's package as one file, since a server takes a request for each."""
    (package := folder / "puelvis.zip").write_bytes(_zipped_package())
    return package


def _pack(saved: Path, about: Model, scratch: Path) -> Path:
    # MLflow records the path of the code, which should not be that of the installation.
    loader = shutil.copy(Path(__file__).with_name("pyfunc_model.py"), scratch)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*An input example was not provided")
        mlflow.pyfunc.save_model(
            str(scratch / NAME),
            mlflow_model=about,
            python_model=str(loader),
            artifacts={"explainer": saved.absolute().as_uri()},  # MLflow decodes any % in it.
            code_paths=[str(path) for path in (write_code(scratch), *_plug_in_files(saved))],
            signature=_SIGNATURE,
            pip_requirements=_requirements(saved),
        )
    return scratch / NAME


def _requirements(saved: Path) -> list[str]:
    """A plug-in is a torch module. An index has no local version, such as torch's +cpu."""
    names = (*REQUIRED, "torch") if _plug_ins(saved) else REQUIRED
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]


@cache
def _zipped_package() -> bytes:
    with ZipFile(packed := io.BytesIO(), "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(_PACKAGE.rglob("*.py")):
            archive.write(path, path.relative_to(_PACKAGE.parent))
    return packed.getvalue()


def _plug_ins(saved: Path) -> list[str]:
    """Return the `module:Class` of each."""
    manifest = read_manifest(saved)
    named = [str(manifest["settings"].get(kind)) for kind in ("model", "sampler", "loss")]
    return [name for name in named + manifest.get("policy", {}).get("signal", []) if ":" in name]


def _plug_in_files(saved: Path) -> list[Path]:
    """Return the file or package of each plug-in, with those of the user that it imports."""
    modules = [name.partition(":")[0].removesuffix(".py") for name in _plug_ins(saved)]
    loaded = filter(sys.modules.__contains__, modules)
    used = [each for name in loaded for each in own_modules(name, through_instances=True)]
    return sorted({home for module in used if (home := _home_of(module.__name__))})


def _home_of(module: str) -> Path | None:
    """Return a module's file, or its outermost package. A script or a notebook has none."""
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or top in ("puelvis", "__main__"):
        return None
    depth = module.count(".") + (Path(file).stem == "__init__")
    return Path(file).parents[depth - 1] if depth else Path(file)
