import pytest
from support.ucx_pair import TLS, connected


@pytest.fixture(params=TLS)
def each_pair(request):
    with connected(request.param) as pair:
        yield pair


@pytest.fixture
def pair():
    with connected() as pair:
        yield pair
