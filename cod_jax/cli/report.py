"""`cod report`."""

import argparse
import dataclasses

from cod_jax.report.options import Options


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number, 0 or more, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="RUN_OR_SCORES",
        help="a run, a sweep, a file saved by `cod score` or `cod evaluate`, or a folder of these",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="where the page, tables and figures go")
    parser.add_argument("--title", metavar="TEXT", help="the page's title")
    parser.add_argument("--published", action="store_true", help="add published scores on CAMO, COD10K and NC4K")
    parser.add_argument(
        "--published-rows",
        type=lambda text: text.split(","),
        metavar="NAME,NAME",
        help="add only these published methods, in this order",
    )
    parser.add_argument(
        "--rename", nargs=2, action="append", metavar=("OLD", "NEW"), help="show a method by another name; repeatable"
    )
    parser.add_argument("--baseline", metavar="METHOD", help="compare the others with this one (default: every pair)")
    parser.add_argument(
        "--examples", type=_count, metavar="N", help="how many best and how many worst images (default: %(default)s)"
    )
    parser.add_argument(
        "--image",
        dest="images",
        action="append",
        metavar="NAME",
        help="show this image, in place of the best and worst; repeatable",
    )
    parser.add_argument(
        "--no-models",
        dest="models",
        action="store_false",
        help="load no model, and so leave out the models' size, speed and example masks",
    )
    parser.add_argument("--seed", type=_count, metavar="N", help="the bootstrap's seed (default: %(default)s)")
    parser.add_argument("--code", metavar="FILE", help="the launch file that defines a run's own network or backbone")
    parser.add_argument("--overwrite", action="store_true", help="replace files in --out that are edited, or not ours")
    parser.set_defaults(**dataclasses.asdict(Options()) | {"rename": [], "images": []})


def run(args: argparse.Namespace) -> None:
    from cod_jax.report.build import write_report

    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(Options)}
    print(write_report(*args.inputs, out=args.out, **options | {"rename": dict(args.rename)}))
