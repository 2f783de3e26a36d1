"""Where a command's model runs: on this machine's devices, or behind `--base-url`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from kcode.config.settings import Settings
from kcode.decoding.settings import DecodingSettings
from kcode.models.settings import ModelSettings
from kcode.rollouts.endpoint.policy import EndpointPolicy, connected
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.training.settings import CommonSettings, DeviceSettings

S = TypeVar("S", bound=Settings)


@dataclasses.dataclass(frozen=True)
class Host(Generic[S]):
    """What `evaluate`, `generate` and `run` need to know of that.

    Attributes:
        settings: the command's, with the served model's name filled in.
        folder: where this process saves results, if it does.
        endpoint: the policy, unless the model is one to load.
    """

    settings: S
    folder: str | None
    endpoint: EndpointPolicy | None = None

    @property
    def local_model(self) -> str:
        """Empty for a served model, whose name may by chance be that of a run folder."""
        return "" if self.endpoint else str(self.settings.group(ModelSettings).model)

    def notes(self) -> dict[str, Any]:
        """What a result is of."""
        if self.endpoint:
            return {"model": self.endpoint.model, "endpoint": self.endpoint.server.address.shown}
        return {"model": self.local_model}

    def endpoint_notes(self) -> dict[str, Any]:
        return self.notes() if self.endpoint else {}


@contextlib.contextmanager
def hosting(settings: S) -> Iterator[Host[S]]:
    """Opens the endpoint, or else imports JAX and takes the devices."""
    common, endpoint = settings.group(CommonSettings), settings.group(EndpointSettings)
    if endpoint.base_url is None:
        from kcode.training.devices.mesh import on_first_host, using_devices

        with using_devices(settings.group(DeviceSettings), common.cache_path):
            yield Host(settings, on_first_host(common.output_dir))
        return
    model, decoding = settings.group(ModelSettings), settings.group(DecodingSettings)
    with connected(endpoint, model.model, decoding, common.seed, str(common.output_dir)) as policy:
        named: dict[str, Any] = {"model": dataclasses.replace(model, model=policy.model)}
        yield Host(dataclasses.replace(settings, **named), common.output_dir, policy)
