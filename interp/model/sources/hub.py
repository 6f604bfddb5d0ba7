"""Reading a model's files from the Hugging Face hub or a folder, with one-line errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors
from safetensors import SafetensorError

from interp.errors import InterpError

_NO_NETWORK = ("Connect", "Timeout", "OfflineMode", "LocalEntryNotFound", "Proxy")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the libraries' long errors about the model `name` into one line that says what to do."""
    try:
        yield
    except InterpError:
        raise
    except (OSError, ValueError, SafetensorError, errors.StrictDataclassError) as error:
        raise InterpError(_explain(name, error)) from error


def _explain(name: str, error: BaseException) -> str:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)

    def caused_by(kind: type[BaseException]) -> bool:
        return any(isinstance(cause, kind) for cause in causes)

    if "trust_remote_code" in str(error):
        return (
            f"The model {name!r} comes with its own Python code. If you trust it, allow that with "
            "trust_remote_code."
        )
    if not Path(name).is_dir():
        if caused_by(errors.RevisionNotFoundError):
            return f"The model {name!r} has no such revision on the Hugging Face hub."
        if caused_by(errors.GatedRepoError):
            return (
                f"The model {name!r} is gated: accept its terms on huggingface.co, "
                "then log in with `hf auth login`."
            )
        if caused_by(errors.RepositoryNotFoundError) or caused_by(errors.HFValidationError):
            return (
                f"No model {name!r}: it is not a folder here, nor on the Hugging Face hub. "
                "If it is private, log in with `hf auth login`."
            )
        for cause in causes:
            if isinstance(cause, errors.HfHubHTTPError):
                return (
                    f"The Hugging Face hub did not serve the model {name!r} "
                    f"(HTTP {cause.response.status_code}). Check the name and your access to it."
                )
        if any(mark in type(cause).__name__ for cause in causes for mark in _NO_NETWORK):
            return (
                f"Cannot reach the Hugging Face hub, and {name!r} is not downloaded yet. "
                "Check the network, or give a folder as the model."
            )
    first_line = str(error).strip().partition("\n")[0]
    return f"Cannot load the model {name!r}: {first_line}"
