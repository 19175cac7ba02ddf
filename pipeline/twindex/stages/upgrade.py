"""Indexes that release 0.1 built with a network. They keep its ways until a run is told to upgrade them.

That release guessed the input and the output of `hf:` models, and measured cosines after PCA.
"""

from twindex.descriptors import neural
from twindex.descriptors.preprocessing import Squeeze
from twindex.stages.build import Build


def pins_model_again(build: Build) -> bool:
    """Whether to take the model as it is now. If that changes nothing, no picture is described again."""
    return build.upgrade and build.settings.descriptor.startswith(neural.PREFIX)


def keeps_reduced_cosine(build: Build) -> bool:
    """Whether a newly trained model must measure cosines after PCA, as the index has so far."""
    return _has_reduced_cosine(build) and not build.upgrade


def drops_reduced_cosine(build: Build) -> bool:
    return _has_reduced_cosine(build) and build.upgrade


def remark_on_model(build: Build, descriptor: object) -> None:
    """Say so if the features or the distances are not the model's own."""
    if not isinstance(descriptor, neural.Neural):
        return
    if descriptor.first_token:
        build.say(
            "This index prepares pictures for its model as twindex 0.1 did, which suits only some models. "
            "To use the model's own processor and output, add --upgrade once; "
            "that describes every picture again."
        )
    elif keeps_reduced_cosine(build):
        build.say(
            "This index measures cosines after PCA, as twindex 0.1 did. "
            "For the model's own cosines, add --upgrade once; no picture is described again."
        )
    elif descriptor.name != neural.DINOV2 and isinstance(descriptor.preprocess, Squeeze):
        build.say(
            f"The model {descriptor.checkpoint.origin} was saved without its image processor, "
            "so pictures get ImageNet's normalisation. If it wants another input, "
            "save its processor there, and add --upgrade once."
        )


def _has_reduced_cosine(build: Build) -> bool:
    old, name = build.old, build.settings.descriptor
    if not (old and old.model.reduction and neural.is_neural(name)):
        return False
    return old.settings["descriptor"] == name and old.settings["metric"] == build.settings.metric == "cosine"
