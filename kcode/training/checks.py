"""What the recipes' `checks` share. It is quick to import."""

from collections.abc import Mapping
from typing import Any

from kcode.errors import InputError
from kcode.models.settings import LoraSettings
from kcode.rollouts.endpoint.settings import EndpointSettings, check_endpoint_flags


def check_flags(given: Mapping[str, Any]) -> None:
    """The part of `Verb.check` that every verb with a run folder shares."""
    check_endpoint_flags(given)
    if given.get("repair_turns") and (given.get("multi_host") or given.get("coordinator")):
        raise InputError("--repair-turns works on one host only; drop it, or use one.")
    if given.get("output_dir") == "":
        raise InputError("--output-dir is empty; give a folder.")
    if given.get("fp16") and given.get("precision", "bfloat16") != "bfloat16":
        raise InputError(f"--fp16 contradicts --precision={given['precision']}; drop one.")


def check_lora_flags(given: Mapping[str, Any]) -> None:
    if given.get("lora_rank") == 0:
        LoraSettings.from_flat(given).refuse_if_unused()


def without_teachers_endpoint(given: Mapping[str, Any]) -> dict[str, Any]:
    """In training an endpoint is the teacher's, and `--model` is still local."""
    endpoint = EndpointSettings.defaults() if "base_url" in given else ()
    return {name: value for name, value in given.items() if name not in endpoint}
