"""The code of the MLflow model. MLflow stores this file in place of a pickle."""

import logging
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

log = logging.getLogger("puelvis")

_COLUMNS = ["user", "item", "rank", "photo", "score", "personalised", "status"]


class ExplainerModel(PythonModel):
    # The signature states the columns, so MLflow need not infer anything from the annotations.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        # Last on the path, so that it does not hide an installed puelvis from the caller.
        sys.path.append(str(Path(__file__).resolve().with_name("code") / "puelvis.zip"))
        from puelvis import Explainer, InputError
        from puelvis.site.registry.versions import Registry

        run_id = yaml.safe_load(Path(__file__).with_name("MLmodel").read_bytes())["run_id"]
        source = context.artifacts["explainer"]
        try:  # A registered version obeys the later takedowns of its name.
            versions = Registry().versions_of_run(run_id)
            self.explainer = Explainer.load(versions[-1].uri if versions else source)
        except (InputError, OSError) as error:
            log.warning(f"Only the takedowns that this model was saved with hold: {error}")
            self.explainer = Explainer.load(source)

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        """A pair without photos, such as one of an unknown item, gets one row that says why."""
        picks = self.explainer.explain_many(model_input, (params or {}).get("k", 3))
        # The gaps of these types go out as null. Those of the plain ones are NaN, which is no JSON.
        nullable = {"photo": "string", "score": "Float64"}
        return picks[_COLUMNS].astype(nullable).reset_index(drop=True)


set_model(ExplainerModel())
