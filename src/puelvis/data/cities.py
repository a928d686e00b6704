"""The paper's six TripAdvisor cities, as published (arXiv 2407.06740v1)."""

from typing import NamedTuple

FEATURE_WIDTH = 1536
ENCODER = "inception_resnet_v2.tf_in1k"
SEARCH_CITY = "barcelona"
WHERE_TO_GET = (
    "The real cities are at https://zenodo.org/record/5644892 and "
    "https://www.aic.uniovi.es/downloadables/ELVis/. Put each city's folder under data/."
)


class Counts(NamedTuple):
    users: int
    items: int
    photos: int
    test_users: int
    test_photos: int


CITIES = {
    "gijon": Counts(5_139, 598, 18_679, 1_023, 2_377),
    "barcelona": Counts(33_537, 5_881, 150_416, 8_697, 19_742),
    "madrid": Counts(43_628, 6_810, 203_905, 11_874, 27_142),
    "newyork": Counts(61_019, 7_588, 231_141, 16_842, 34_826),
    "paris": Counts(61_391, 11_982, 251_636, 15_242, 32_048),
    "london": Counts(134_816, 13_888, 479_798, 30_393, 63_442),
}
