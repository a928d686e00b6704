"""The code of the MLflow model. MLflow stores this file in place of a pickle."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from puelvis import Explainer


class ExplainerModel(PythonModel):
    # The signature states the columns, so MLflow need not infer anything from the annotations.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.explainer = Explainer.load(context.artifacts["explainer"])

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        """A pair without photos, such as one of an unknown item, gets one row with no photo."""
        picks = self.explainer.explain_many(model_input, (params or {}).get("k", 3))
        return picks.drop(columns=["reason", "status"]).reset_index(drop=True)


set_model(ExplainerModel())
