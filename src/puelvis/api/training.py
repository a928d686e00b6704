"""What `train` does: from a folder and some flags to one tracked run."""

import logging
from pathlib import Path

from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.explainer.saved import check_target
from puelvis.io.options import TableOptions
from puelvis.studies.job import Job
from puelvis.studies.tracked import Outcome, failure_recorded, follow, is_follower, run_job
from puelvis.tracking.store import Store
from puelvis.training.fit import device_for
from puelvis.training.resolve import resolve, with_model

log = logging.getLogger(__name__)


def train(
    folder: Path,
    asked: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    hardware: Hardware,
    *,
    all_data: bool = False,
    out: Path | None = None,
) -> tuple[Job, Outcome] | None:
    """Return None in a process that only follows another."""
    asked = with_model(asked)
    device_for(hardware)
    if hardware.processes > 1:  # NCCL cannot average sparse gradients.
        asked = asked.but(sparse_updates=False)

    def plan() -> Job:
        dataset = load_dataset(folder, table_options)
        split = make_split(dataset, protocol)

        return Job(
            dataset,
            split,
            resolve(asked, dataset),
            protocol,
            "all-data" if all_data else "test",
            hardware,
        )

    if is_follower(hardware):
        logging.getLogger("puelvis").setLevel(logging.ERROR)
        follow(plan())
        return None
    if out:
        check_target(out)
    store = Store()
    with failure_recorded(store, folder.name):
        job = plan()
    log.info(
        f"Training {job.name}. Departures from the paper: {job.tags['departures_from_paper']}."
    )
    return job, run_job(job, store, out, {"identical_vectors": count_leaks(job.dataset, job.split)})
