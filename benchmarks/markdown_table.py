"""The Markdown tables that the accuracy benchmarks print."""

from collections.abc import Iterable, Sequence


def print_markdown(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|")
    print(flush=True)
