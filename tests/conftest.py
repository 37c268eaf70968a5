import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from gridmedian.ingest.messages.registry import Registry
from tests.apicurio import Apicurio
from tests.broker import NoKafkaError, any_kafka, create_topic


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which the project does not ship."""
    if not os.environ.get("BENCH_DATA"):
        pytest.skip("set BENCH_DATA to the folder of public data sets")
    return Path(os.environ["BENCH_DATA"])


def enter_or_skip(stack, kafka):
    try:
        return stack.enter_context(kafka)
    except NoKafkaError as error:
        outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        outcome(f"no Kafka: {error}. Set TEST_KAFKA_BROKERS or start Docker for the shared broker")


@pytest.fixture(scope="session")
def brokers():
    """The address of a real broker that all tests share."""
    with ExitStack() as stack:
        yield enter_or_skip(stack, any_kafka())


@pytest.fixture
def own_kafka():
    """`own_kafka(broker)` starts a LocalKafka that this test alone uses, and may stop and start."""
    with ExitStack() as stack:
        yield partial(enter_or_skip, stack)


@pytest.fixture(scope="session")
def make_topic(brokers):
    """`make_topic(partitions=1, **config)` creates a topic and returns its unique name."""
    return partial(create_topic, brokers)


@pytest.fixture(scope="session")
def apicurio():
    """A real schema registry that all tests share."""
    with ExitStack() as stack:
        yield enter_or_skip(stack, Apicurio())


@pytest.fixture
def registry(apicurio):
    return Registry(apicurio.url)
