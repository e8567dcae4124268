"""What GPUs cost to rent."""

import datetime
from collections.abc import Mapping
from typing import Annotated

import msgspec

from queuecast.hardware.gpus import gpu_key


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The rent of one GPU, or of one node where GPUs come only by the node."""

    per_hour: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    gpus_per_node: Annotated[int, msgspec.Meta(ge=1)] = 1
    date: datetime.date | None = None
    source: str = ""

    def cost_per_hour(self, gpus: int) -> float:
        """Part of a node costs as much as all of it."""
        return -(-gpus // self.gpus_per_node) * self.per_hour


_USD_PER_GPU_HOUR = {
    "H100": 3.00,
    "H100-PCIe": 2.40,
    "H100-NVL": 2.80,
    "H200": 4.00,
    "B200": 6.00,
    "A100-80GB": 1.80,
    "A100-40GB": 1.30,
    "A100-80GB-PCIe": 1.65,
    "A100-40GB-PCIe": 1.30,
    "L40S": 0.90,
    "L4": 0.45,
    "A10G": 1.00,
    "RTX4090": 0.70,
    "RTXPRO6000": 1.80,
    "A6000": 0.50,
}
_PRICE_COLUMNS = ("per_hour", "price_per_hour", "cost_per_hour", "price", "cost", "price_hr", "price_hour")
_PRICES_LIMIT_BYTES = 1 << 16
_DATE = datetime.date(2025, 9, 1)
_SOURCE = "indicative on-demand list price in US dollars, not checked against a live source"

PRICES = {name: Price(usd, date=_DATE, source=_SOURCE) for name, usd in _USD_PER_GPU_HOUR.items()}


def find_price(gpu_name: str, own: Mapping[str, float | Price]) -> Price | None:
    """The user's price for a GPU, or else the shipped one. A bare number is per GPU-hour."""
    for name, price in (*own.items(), *PRICES.items()):
        if gpu_key(name) == gpu_key(gpu_name):
            return price if isinstance(price, Price) else Price(price)
    return None


def read_prices(path: str) -> dict[str, Price]:
    """From a table with the columns `gpu` and `per_hour`, and `gpus_per_node` where the price is a node's."""
    from queuecast.files.documents import convert
    from queuecast.files.errors import InputError
    from queuecast.files.table import read_table

    table = read_table(path, expect=("gpu", *_PRICE_COLUMNS), limit_bytes=_PRICES_LIMIT_BYTES)
    if not table.rows:
        raise InputError(f"{path} has no prices. Add a row for each GPU, such as H100,2.50.")
    if table.notes:  # The GPU of a row that was left out would get the shipped price.
        raise InputError(f"{table.notes[0]} Mend or delete it.")
    if table.find("gpus_per_node") is None and (count := table.find("gpus", "gpu_count", "num_gpus")):
        raise InputError(
            f"{path} has {count.name}. If the price is for so many GPUs, call it gpus_per_node; or else delete it."
        )
    names = table.column("gpu")
    amounts = (table.find(*_PRICE_COLUMNS) or table.column("per_hour")).without("$").numbers(least=0).tolist()
    nodes = table.find("gpus_per_node")
    sizes = nodes.whole_numbers(least=1, blank=1).tolist() if nodes else [1] * table.rows
    prices: dict[str, Price] = {}
    for row, (name, amount, size) in enumerate(zip(names.texts(), amounts, sizes, strict=True)):
        if gpu_key(name) in map(gpu_key, prices):
            raise InputError(f"{names.where(row)}: {name} has a price already. Keep one.")
        prices[name] = convert({"per_hour": amount, "gpus_per_node": size}, Price, names.where(row))
    return prices
