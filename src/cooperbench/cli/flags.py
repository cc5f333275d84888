"""Flags that several commands share."""

import argparse
import math
import re
from pathlib import Path

DEFAULT_MODEL = "vertex_ai/gemini-3-flash-preview"  # the reference tool's


def positive(text: str) -> int:
    if not re.fullmatch("[0-9]+", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def amount(text: str) -> float:
    try:
        value = float(text.removeprefix("$"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of zero or more")
    return value


def _features(text: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]+(\s*,\s*[0-9]+)*\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of feature ids, such as 1,2")
    return [int(each) for each in text.split(",")]


def _price(text: str) -> dict[str, float]:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+(,[0-9]*\.?[0-9]+){1,3}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not two to four prices, such as 2.5,10")
    names = ("input", "output", "cache_read", "cache_write")
    return dict(zip(names, map(float, text.split(",")), strict=False))


def _stand_in(text: str) -> tuple[str, str]:
    image, _, stand_in = text.partition("=")
    if not (image and stand_in):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form IMAGE=STAND_IN")
    return image, stand_in


def json(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what}")


def dataset_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset-dir", type=Path, default=Path("dataset"), help="(default: ./dataset)"
    )


def log_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log-dir", type=Path, default=Path("logs"), help="(default: ./logs)")


def selection(parser: argparse.ArgumentParser, *, subset: bool = True) -> None:
    add = parser.add_argument_group("selection").add_argument
    if subset:
        add("-s", "--subset", help="a subset's name, such as lite or flash, or a subset file")
    add("-r", "--repo", help="one repository, such as pallets_jinja_task")
    add("-t", "--task", type=int, help="one task, by its id")
    add("-f", "--features", type=_features, help="feature ids, such as 1,2")
    dataset_dir(parser)


def provider(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("provider").add_argument
    add("--base-url", metavar="URL", help="a server of your own, or a proxy")
    add("--auth-token", metavar="KEY", help="its key (safer: the provider's variable in ./.env)")
    add(
        "--price",
        type=_price,
        metavar="IN,OUT[,CACHE_READ[,CACHE_WRITE]]",
        help="US dollars for a million tokens (default: LiteLLM's list)",
    )


def suites(parser: argparse.ArgumentParser, *workers: str) -> None:
    add = parser.add_argument_group("test suites").add_argument
    add(
        *workers, dest="workers", type=positive, metavar="N", help="suites at once (default: cores)"
    )
    add("--test-timeout", type=positive, default=600, metavar="SECONDS", help="(default: 600)")
    add(
        "--exact", action="store_true", help="run each task's runner.sh untouched, installs and all"
    )
    add("--no-cache", action="store_true", help="use no evidence from earlier commands")


def grading(parser: argparse.ArgumentParser, *workers: str) -> None:
    add = parser.add_argument_group("grading").add_argument
    add("--rule", help="standard (default), strict, paper or reference")
    add("--resolver", metavar="MODEL", help="a model for the conflicts that a union merge leaves")
    suites(parser, *workers)


def runtime(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sandboxes").add_argument
    add("--backend", help="local, docker or modal (default: docker if it answers, else local)")
    add(
        "--env",
        choices=("published", "dockerfile", "host"),
        help="where a task's file system comes from (default: published)",
    )
    add("--registry-mirror", metavar="HOST", help="pull Docker Hub's images from here")
    add(
        "--base-image",
        type=_stand_in,
        action="append",
        default=[],
        metavar="IMAGE=STAND_IN",
        help="build on STAND_IN where a Dockerfile says FROM IMAGE",
    )
    add(
        "--retries",
        type=count,
        default=2,
        metavar="N",
        help="after a fault of the harness, the engine or the provider (default: 2)",
    )
