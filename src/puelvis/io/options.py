"""The flags of every command that reads a table."""

from typing import Literal

from pydantic import Field

from puelvis.core.config import Config


class TableOptions(Config):
    """How to read a table whose headers, dates, numbers or encoding do not speak for themselves."""

    user_column: str | None = Field(None, description="Header of the users' column.")
    item_column: str | None = Field(None, description="Header of the items' column.")
    photo_column: str | None = Field(None, description="Header of the photos' column.")
    url_column: str | None = Field(
        None, description="Header of the photos' URLs or paths, where they are not their ids."
    )
    photo_path: str | None = Field(
        None, description="Makes a photo's path or URL from its ids, such as 'photos/{photo}.jpg'."
    )
    date_column: str | None = Field(None, description="Header of the dates' column.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="How to read a date such as 01/02/2024 or 24-12-31."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark of numbers.")
    encoding: str | None = Field(None, description="Of a table that is not Unicode: cp1251, say.")
