import pytest

from trivet.engines import ENGINES


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param
