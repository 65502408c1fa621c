"""Files of the model hub that tests need."""

import pytest

MINILM = "Xenova/all-MiniLM-L6-v2"


def hub_file(repository, name):
    """Its path in the cache. Skips the test if it cannot be had."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, name)
    except Exception as error:
        pytest.skip(f"needs {repository} from the model hub: {error}")
