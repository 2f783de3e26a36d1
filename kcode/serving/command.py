"""`kcode serve`: takes the port, loads and compiles the model, and decodes until it is stopped."""

import contextlib
import logging
import os
import socket
from pathlib import Path

import keras

from kcode.config.command import Call, Result
from kcode.console import progress_bar
from kcode.decoding.engine import LONGEST_PROMPT, default_rows
from kcode.errors import InputError
from kcode.models import hugging_face
from kcode.models.footprint import Footprint, device_bytes
from kcode.models.language_model import load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.serving.prompts import OUTPUT_ROOM
from kcode.serving.server import answering
from kcode.serving.service import Service
from kcode.serving.settings import ServeSettings
from kcode.training.devices.mesh import using_devices
from kcode.training.settings import DeviceSettings

logger = logging.getLogger(__name__)


def serve(call: Call) -> Result:
    settings = ServeSettings.from_flat(call.given)
    cache = Path(settings.cache_dir).expanduser() if settings.cache_dir else None
    with _listener(settings) as listener, using_devices(DeviceSettings(settings.device), cache):
        keras.distribution.set_distribution(None)  # One device serves.
        service = _service(settings, cache)
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        with contextlib.suppress(KeyboardInterrupt), answering(service, listener, settings.key):
            logger.info("Serving %s at %s/v1 and %s/infill.", service.name, url, url)
            service.run()
    values = {"model": settings.model, "url": url, "requests": service.answered}
    return Result(values, f"Stopped after {service.answered} requests.", exit_status=130)


def _listener(settings: ServeSettings) -> socket.socket:
    """Until the model is ready, a client that connects waits."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port} ({error.strerror}). Give "
            "another --port or --host."
        ) from None


def _service(settings: ServeSettings, cache: Path | None) -> Service:
    source = locate(str(settings.model), settings.revision, cache)
    if hugging_face.is_encoder_decoder(source):
        raise InputError(f"{source.name} is an encoder-decoder, and only causal models are served.")
    storage = settings.frozen_weights or settings.precision
    model = load_model(source, ModelSettings(precision=settings.precision, frozen_weights=storage))
    positions = model.generator.max_positions or LONGEST_PROMPT
    if (context := settings.context or min(LONGEST_PROMPT + OUTPUT_ROOM, positions)) > positions:
        raise InputError(f"--context={context} is over the model's {positions} positions.")
    fitting = Footprint.of(model.generator).most_rows(context, device_bytes())
    rows = settings.decode_batch_size or min(default_rows(1), fitting)
    name = source.name if source.commit else Path(os.path.abspath(source.name)).name
    service = Service(model, name, rows, context, settings.max_queue)
    passes = service.scheduler.passes
    with progress_bar("compiling", len(passes.sizes)) as advance:
        for size in passes.sizes:
            passes.compile(size)
            advance()
    return service
