"""A training run from start to end: read the data, take a folder, train the stages, save and validate."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger

from pml_torch import checkpoint
from pml_torch.data import splits
from pml_torch.data.sample import Sample
from pml_torch.errors import InputError
from pml_torch.io.selection import Selection
from pml_torch.learning import archives, fitting, run_folder
from pml_torch.learning.cache import Cache
from pml_torch.learning.schedule import Schedule
from pml_torch.learning.settings import Settings
from pml_torch.learning.start import Start
from pml_torch.learning.store import Store
from pml_torch.learning.survey import Survey
from pml_torch.learning.team import Team
from pml_torch.learning.validation import validate
from pml_torch.proposer import Proposer
from pml_torch.runtime.files import atomic_write


def train(given: Settings, resumed: bool, team: Team) -> None:
    """Every process of the team calls this."""
    settings = team.first(lambda: given)  # machines may differ in their home and working directories
    with ExitStack() as held:
        # Whatever can refuse comes before the run's folder is made.
        out = settings.out if resumed else team.first(lambda: run_folder.of_earlier_attempt(settings))
        team.first(partial(run_folder.lock, out, held) if out else partial(run_folder.require_free, settings.out))
        team.require_shared("cache", settings.cache)
        team.require_shared("out", settings.out or run_folder.RUNS.absolute())
        start = Start(settings)
        model = start.model()
        train_samples, val_samples, survey = _read_data(settings, model.config.selection, team)
        team.first(lambda: settings.cache.mkdir(parents=True, exist_ok=True))
        verb, kind = "Resuming" if out else "Training", "GPU" if team.device.type == "cuda" else "CPU"
        out = out or team.first(lambda: run_folder.create(settings, held))
        team.print(f"{verb} in {out} on {team.size} {kind} process(es).")
        logger = held.enter_context(fitting.logging_to(out, team))

        if settings.init and settings.validate_first and val_samples:
            team.print("Before training:", validate(model, val_samples, team, logger, 0)[1])
        if settings.adapt:
            adaptation = survey.adaptation(model.config)
            team.print(f"Adapted to the data: {adaptation}")
            model = start.model(**adaptation)
        with team.threads():
            fit = partial(fitting.fit, team=team, folder=out / run_folder.CHECKPOINTS, logger=logger)
            Schedule(Store(Cache(settings.cache), model, team), settings, fit, start.has_hierarchy).run(train_samples)
        team.first(lambda: _save(model, train_samples, out))
        _report(model, val_samples, settings, team, logger)
        team.print(f"Wrote {out / run_folder.MODEL_FILE}")


def _read_data(settings: Settings, selection: Selection, team: Team) -> tuple[list[Sample], list[Sample], Survey]:
    """The usable training images, the validation images, and the survey of the former."""
    for part in settings.data.parts():
        team.first(part.fetch)
    data = splits.load(settings.data)
    survey, val_survey = Survey.of(data.train, selection, team), Survey.of(data.val, selection, team)
    team.print(f"train: {survey}\nval: {val_survey}")
    for note in sorted(survey.notes | val_survey.notes):
        team.print(f"note: {note}")
    if data.withheld:
        team.print(f"note: {data.withheld} training image(s) are left out, since they are validation images too")
    if not survey.usable:
        roots = ", ".join(str(part.root) for part in settings.data.parts())
        raise InputError(f"there is no labelled training image in {roots}")
    return [data.train[index] for index in survey.usable], data.val[: settings.val_images], survey


def _save(model: Proposer, samples: list[Sample], out: Path) -> None:
    with atomic_write(out / run_folder.IMAGES_FILE) as file:
        file.write("".join(f"{sample.name}\n" for sample in samples).encode(errors="replace"))
    archives.write(out / run_folder.MODEL_FILE, checkpoint.content(model))


def _report(model: Proposer, samples: list[Sample], settings: Settings, team: Team, logger: TensorBoardLogger) -> None:
    team.print("\nCue weights:", ", ".join(f"{name} {weight:.3g}" for name, weight in model.cue_weights.items()))
    figures: dict[str, float] = {}
    if samples:
        if model.config.ranker == "vgg" and team.device.type == "cpu":
            team.print("Validating with the closure ranker: VGG would take minutes an image.")
            model.config.ranker = "closure"
        figures, text = validate(model, samples, team, logger, 1)
        team.print("After training:", text)
    logger.log_hyperparams(settings.plain(), figures, step=1)
