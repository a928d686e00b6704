"""`puelvis.RankingModule`: what the training's module needs under a user's own Trainer."""

import copy
from collections.abc import Mapping
from typing import Any

from puelvis.core.errors import InputError
from puelvis.core.settings import Settings, sort_keywords
from puelvis.models.base import Scorer
from puelvis.models.kernels import check_precision
from puelvis.models.losses import Loss
from puelvis.site.edits.trained import assemble
from puelvis.site.explainer import Explainer
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.module import ScorerModule
from puelvis.training.resolve import resolve, with_model


class RankingModule(ScorerModule):
    """Any model with any loss, for a Trainer and a `PhotoDataModule`.

    It logs `train_loss`, `val_auc`, `val_ndcg_at_10`, `val_recall_at_10`, and in `trainer.test`
    every metric as `test_NAME`. Its `scorer` exists from `setup` on, since the data gives its size.

    Args:
        model: A model's name or class. By default, "taste".
        loss: A loss's name, class or instance. By default, the model's own.
        **settings: Training settings, such as `dim` or `lr`; the rest are the model's defaults. A
            plug-in's own go in `set={"loss.NAME": value}`.
    """

    def __init__(
        self,
        model: str | type[Scorer] | None = None,
        *,
        loss: str | type[Loss] | Loss | None = None,
        **settings: Any,
    ) -> None:
        (asked,) = sort_keywords(settings | {"model": model, "loss": loss}, Settings)
        super().__init__(with_model(asked))
        self.asked = self.settings
        # Names and numbers only, so that a checkpoint loads with weights_only=True.
        self.save_hyperparameters(self.asked.given())
        self._early_weights: Mapping[str, Any] | None = None

    def explainer(self, data: PhotoDataModule) -> Explainer:
        """Return the fitted model with the data's photos, ready to pick from them or be saved."""
        if self._early_weights:
            self._resolve(data)
        elif not self.shape:
            raise InputError("Fit the module, or load it from a checkpoint, first.")
        self._build(data)
        frozen = copy.deepcopy(self).float()
        frozen.data = data
        return Explainer(assemble(frozen.fitted(), data.dataset))

    def configure_callbacks(self) -> Any:
        """Callbacks that copy or freeze the scorer are set up before the module, but after this."""
        self.setup(self.trainer.state.fn or "")
        return []

    def setup(self, stage: str) -> None:
        data, precision = getattr(self.trainer, "datamodule", None), self.trainer.precision
        if not isinstance(data, PhotoDataModule):
            raise InputError("Pass a PhotoDataModule too, as in trainer.fit(module, data).")
        if precision in ("16-true", "bf16-true"):
            raise InputError(
                f"precision={precision!r} would round the weights and the fitted whitening too "
                'coarsely to train. Use precision="bf16-mixed".'
            )
        if stage == "fit" or not self.shape:
            self._resolve(data, self.trainer.world_size)
        if stage == "fit" and self.settings.is_mixed and "mixed" not in precision:
            raise InputError('Give precision="bf16-mixed" to the Trainer, which decides that.')
        if stage == "fit" and precision == "bf16-mixed":
            check_precision(self.trainer.strategy.root_device.type)
        self._build(data)

    def _resolve(self, data: PhotoDataModule, processes: int = 1) -> None:
        asked = Settings.of(self.asked.given() | data.asked.given())
        self.settings = resolve(asked, data.dataset, processes=processes)
        # The Trainer decides these, and the next Trainer may decide otherwise.
        its_own = {"epochs", "max_epochs", "precision"} - asked.given().keys()
        self.save_hyperparameters(self.settings.model_dump(exclude_unset=True, exclude=its_own))

    def _build(self, data: PhotoDataModule) -> None:
        self.build(data, prepare=not self._early_weights)
        if self._early_weights:
            self.load_state_dict(self._early_weights)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Weights that come before the data, as from spawned processes, wait for the scorer."""
        self._early_weights = None if self.shape else state_dict
        return super().load_state_dict(state_dict if self.shape else {}, *args, **kwargs)

    @property
    def decay_epochs(self) -> int | None:
        """Unless the user has given a number, the rate decays until the Trainer stops."""
        given = self.asked.given() | self.data.asked.given()
        return super().decay_epochs if given.keys() & {"epochs", "max_epochs"} else None

    @property
    def lr(self) -> float:
        """The learning rate, which `Tuner.lr_find` sets."""
        return self.settings.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._change(lr=value)
        if decay := self._decay:  # The finder may be a callback of a fit that goes on.
            decay.base_lrs = [value] * len(decay.base_lrs)

    @property
    def batch_size(self) -> int:
        """The positives in a batch, which `Tuner.scale_batch_size` sets."""
        return self.settings.batch_size

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        self._change(batch_size=value)

    def _change(self, **values: Any) -> None:
        self.asked, self.settings = self.asked.but(**values), self.settings.but(**values)
        self.save_hyperparameters(values)
        if hasattr(self, "data"):
            also = values.keys() & self.data.asked.given()  # The data's own would prevail.
            self.data.asked = self.data.asked.but(**{name: values[name] for name in also})
            self.build(self.data)
