"""Simulated orders, catalogs and ratings, as shops' systems and spreadsheets export them."""

import gzip

import openpyxl
import pandas as pd
import pytest

from clickrank.config import load_config
from clickrank.results.rows import ITEMS
from flows.cli.main import main
from tests.clickrank.retrieval import orders
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import edit, pipeline, run_gate

LINES = orders.lines(150).assign(time=lambda log: log["time"].dt.tz_localize(None))
SKUS = orders.CATALOG["sku"].tolist()
SHOPIFY_PRODUCTS = pd.DataFrame(
    [
        row
        for number, sku in enumerate(SKUS)
        for row in [
            [
                sku,
                f"Part {number}",
                "NS"[number % 2],
                "steel, sale" if number % 4 else "new",
                "S",
                9,
                0,
            ],
            [sku, "", "", "", "L", 11, int(number % 5 > 0)],
            [sku, "", "", "", "", "", ""],
        ]
    ],
    columns=[
        "Handle",
        "Title",
        "Vendor",
        "Tags",
        "Option1 Value",
        "Variant Price",
        "Variant Inventory Qty",
    ],
)
WOO_PRODUCTS = pd.DataFrame(
    [
        row
        for number, sku in enumerate(SKUS)
        for row in [
            [2 * number, "variable", f"of-{sku}", "steel, sale" if number % 4 else "new", "", ""],
            [
                2 * number + 1,
                "variation",
                sku,
                "",
                [f"of-{sku}", f"id:{2 * number}"][number % 2],
                9,
            ],
        ]
    ],
    columns=["ID", "Type", "SKU", "Tags", "Parent", "Regular price"],
)
FEED = (
    '<?xml version="1.0"?>\n<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>'
    + "".join(
        f"<item><g:id>{sku}</g:id><title>Part {number}</title><g:price>{number}.50 EUR</g:price>"
        f"<g:availability>{'in_stock' if number % 5 else 'out_of_stock'}</g:availability></item>"
        for number, sku in enumerate(SKUS)
    )
    + "</channel></rss>"
)


def drafted(log, *flags):
    config = log.with_name("clickrank.toml")
    assert main(["init", str(log), *map(str, flags), f"--output={config}", "--force"]) == 0
    return config


def purchases(log):
    """What training reads, by the config that `init` drafts."""
    with pipeline(drafted(log)) as stages:
        found = stages.sessions()
    assert not found.rejected
    ids = pd.read_parquet(found.path / ITEMS).set_index("key")["id"]
    touches = pd.read_parquet(found.path)
    return sorted(zip(touches["time"], ids[touches["item"]], touches["user"], strict=True))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    LINES.to_csv(path := tmp_path_factory.mktemp("clean") / "orders.csv", index=False)
    found = purchases(path)
    assert len(found) == len(LINES)
    return found


def as_shopify(path):
    is_first = ~LINES["order"].duplicated()
    columns = {
        "Name": LINES["order"],
        "Email": LINES["customer"].where(is_first),
        "Financial Status": pd.Series("paid", LINES.index).where(is_first),
        "Created at": LINES["time"].dt.strftime("%F %T +0000").where(is_first),
        "Lineitem quantity": 1,
        "Lineitem sku": LINES["sku"],
        "Id": (LINES.index.to_series() + 7_000_000).where(is_first),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def as_woocommerce(path):
    names = {
        "order": "Order Number",
        "customer": "Email (Billing)",
        "time": "Order Date",
        "sku": "SKU",
    }
    more = {"Order Status": "Completed", "Quantity (- Refund)": 1}
    LINES.rename(columns=names).assign(**more).to_csv(path, index=False)


def as_sheet(path):
    days = (LINES["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    text = LINES.assign(time=days, quantity=1).to_csv(index=False, sep=";", decimal=",")
    path.write_text(f"{text}Total;;;;{len(LINES)}\n")


def as_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Exported for the accounts"])
    sheet = book.create_sheet("Orders")
    rows = LINES.assign(quantity=1).astype(object)
    for row in [["Orders"], [], list(rows), *rows.where(rows.notna(), None).to_numpy().tolist()]:
        sheet.append(row)
    sheet.append(["Total", None, None, None, len(rows)])
    book.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", as_shopify),
        ("a.csv", as_woocommerce),
        ("a.csv", as_sheet),
        ("a.xlsx", as_workbook),
        ("text.xls", lambda path: LINES.to_csv(path, sep="\t", index=False)),
    ],
)
def test_an_export_of_orders_gives_the_clean_files_purchases(tmp_path, clean, name, write):
    write(tmp_path / name)
    assert purchases(tmp_path / name) == clean


def test_a_gzipped_export_may_be_named_json(tmp_path, clean):
    text = LINES.to_json(orient="records", lines=True, date_format="iso")
    (tmp_path / "a.json").write_bytes(gzip.compress(text.encode()))
    assert purchases(tmp_path / "a.json") == clean


@pytest.mark.parametrize(
    ("catalog", "hidden"),
    [
        (
            "shopify",
            [
                ({"Vendor": ["N", "S"]}, 160),
                ({"Tags": "sale"}, 120),
                ({"Variant Inventory Qty": 0}, 32),
            ],
        ),
        ("woo", [({"Tags": "sale"}, 120)]),
        ("feed", [({"availability": "out_of_stock"}, 32), ({"price": {"max": 10}}, 10)]),
    ],
)
def test_rules_reach_every_item_of_an_exported_catalog(tmp_path, catalog, hidden):
    LINES.to_csv(tmp_path / "orders.csv", index=False)
    if catalog == "feed":
        (path := tmp_path / "feed.xml").write_text(FEED)
    else:
        table = SHOPIFY_PRODUCTS if catalog == "shopify" else WOO_PRODUCTS
        table.to_csv(path := tmp_path / "products.csv", index=False)
    config = drafted(tmp_path / "orders.csv", "--items", path)
    with pipeline(edit(config, name="shop", train={"rounds": 3, "refit": False})) as stages:
        run_gate(stages)
    with in_process(tmp_path / "work") as api:
        for items, count in hidden:
            rules = [{"action": "hide", "items": items}]
            answer = posted(api, "/rank", query={"customer": "c1"}, items=SKUS, rules=rules)
            assert len(answer["items"]) == len(SKUS) - count, items


@pytest.mark.parametrize("separator", ["\t", ",", "::"])
def test_ratings_without_a_header_become_a_recommender_that_is_marked_unsure(tmp_path, separator):
    rows = [(n % 90 + 1, n * 7 % 61 + 1, n % 5 + 1, 1_772_400_000 + 600 * n) for n in range(900)]
    lines = (separator.join(map(str, row)) + "\n" for row in rows)
    (path := tmp_path / "ratings.data").write_text("".join(lines))
    assert [(time, int(item)) for time, item, _ in purchases(path)] == [
        (time, item) for _, item, stars, time in rows if stars >= 3
    ]
    assert "UNSURE: There is no header" in (tmp_path / "clickrank.toml").read_text()
    assert load_config(tmp_path / "clickrank.toml").recommend


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0 cut off", "Cannot read the workbook"),
        ("a.xml", FEED[:900].encode(), "not whole XML"),
        ("a.csv", b"<!doctype html><html><p>Log in</p></html>", "XML"),
    ],
)
def test_a_damaged_catalog_is_named_with_its_cause(tmp_path, capsys, name, data, cause):
    LINES.to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / name).write_bytes(data)
    flags = ["--items", str(tmp_path / name), f"--output={tmp_path / 'a.toml'}"]
    assert main(["init", str(tmp_path / "orders.csv"), *flags]) == 1
    assert cause in capsys.readouterr().err
