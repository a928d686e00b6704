"""Gathers what a gallery shows: the models, their photos wherever those lie, and the dataset."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from puelvis.core.errors import InputError, some
from puelvis.core.settings import Settings
from puelvis.data.folder import load_dataset
from puelvis.embedding.download import Downloader
from puelvis.embedding.options import Downloading
from puelvis.explainer import saved
from puelvis.io.options import TableOptions
from puelvis.reports.gallery.album import Album
from puelvis.reports.gallery.page import Judged, choose_pairs, judge_photos, write_gallery
from puelvis.reports.results import Arm
from puelvis.sampling import sampler_class

log = logging.getLogger(__name__)


def make_gallery(
    folders: Sequence[Path],
    out: Path,
    *,
    users: Sequence[str],
    items: Sequence[str],
    count: int,
    k: int,
    samplers: Sequence[str],
    dataset: Path | None,
    photos: Path | None,
    table_options: TableOptions,
) -> None:
    models = {}
    for folder in folders:
        model = saved.load(folder)
        models[f"{Arm(model.scorer.settings.model, model.scorer.settings.sampler)} ({folder})"] = (
            model
        )
    catalogues = [model.catalogue for model in models.values()]
    pairs = choose_pairs(catalogues[0], users, items, count)

    trained = {model.scorer.settings.sampler: model.scorer.settings for model in models.values()}
    names = samplers or [name for name in trained if name not in ("none", "uniform")] or ["pu"]
    for name in names:
        sampler_class(name)
    judged: dict[str, dict[str, Judged]] = {}
    try:
        data = load_dataset(
            dataset or photos or Path(catalogues[0]["folder"].iloc[0]), table_options
        )
    except InputError as error:
        if dataset or samplers:
            raise
        log.warning(f"The samplers' view is left out, since it needs --dataset: {error}")
    else:
        settings = {name: trained.get(name, Settings()) for name in names}
        judged = judge_photos(
            data, settings, list(dict.fromkeys(user for user, _ in pairs)), catalogues[0]["photo"]
        )

    with tempfile.TemporaryDirectory() as cache:
        downloader = Downloader(Downloading(timeout=10, retries=1, cache_mb=0), Path(cache))
        album = Album(catalogues, photos, downloader.get)
        write_gallery(models, pairs, k, album, out, judged)
    if album.missing:
        log.warning(
            f"{len(album.missing):,} photos could not be read and show as their id "
            f"({some(album.missing)}). If they have moved, give --photos DIR."
        )
