import pytest
from conformance.styletts2_kit import Kit


@pytest.fixture(scope="module", params=["libritts", "ljspeech"])
def kit(request):
    return Kit(request.param)
