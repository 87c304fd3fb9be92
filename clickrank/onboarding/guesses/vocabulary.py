"""Common names of columns and events in logs. Earlier patterns take priority."""

import re
from collections.abc import Iterable

from clickrank.util.names import canonical

_ID = r"_?(?:id|key|uid|uuid|guid|no|number)"
ROLE_NAMES = {
    "search": [
        rf"(?:search|srch|request|ranking|list|serp|slate){_ID}|qid",
        rf"(?:query|impression|result|page_?view){_ID}|search|request",
    ],
    "item": [
        rf"(?:item|product|prod|prop|article|listing|doc|document|hotel|movie|offer|job|ad){_ID}",
        r"(?:line_?item|item|product|variant)_?(?:sku|code)|stock_?code",
        r"sku|asin|aid|ean|isbn|item|product|article|doc|document|listing|(?:item|product|result)s_id",
        r"impressions|results|hits|shown\w*|(?:item|product|result|doc)_?(?:s|ids|skus|set)|skus",
        r"\w*(?:in_?view|shown|displayed|candidates)\w*",
    ],
    "event": [
        r"(?:event|action|interaction)(?:_?(?:type|name|kind))?",
        r"type|activity|behaviou?r",
    ],
    "label": [
        r"(?:esci_)?labels?|grades?|relevances?|rel|judge?ments?|target|(?:is_)?relevant",
        r"(?:\w+_)?(?:relevance|relevancy|judge?ment)(?:_(?:label|grade|avg|mean|score))?",
        r"outcome|(?:(?:avg|average|mean|median)_)?(?:grade|label)|rating|y",
    ],
    "user": [
        rf"(?:user|customer|visitor|client|member|account|shopper)(?:{_ID})?|uid",
        r"user_pseudo_id|anonymous_id|domain_userid",
        r"(?:(?:customer|user|buyer|billing)_?)?e_?mail(?:_\(billing\))?|buyer(?:_id)?|customer_user_id",
    ],
    "session": [
        rf"(?:session|visit)(?:{_ID})?|sid",
        rf"\w+_(?:session|visit){_ID}|(?:brows\w+|web|app|user|visitor|client|ga)_session",
    ],
    "time": [
        r"(?:(?:event|impression|search|request)_?)?(?:time_?stamp|ts|time|date_?time)(?:_?(?:ms|s|utc))?",
        r"(?:created|occurred|logged|searched|ordered|purchased)_?at|when|date|day",
        r"(?:order|invoice|purchase|transaction)_?(?:date|time|date_?time|time_?stamp)",
    ],
    "order": [rf"(?:order|invoice|transaction|basket|receipt|purchase)(?:{_ID}|_?ref\w*)?"],
    "position": [
        r"(?:\w+_)?(?:position|pos)|rank|slot|ordinal",
        r"(?:result|display|list)_(?:rank|index)",
    ],
    "engine_rank": [
        r"(?:engine|solr|es|elastic(?:search)?|opensearch|lucene|vespa|algolia|bm25|retrieval"
        r"|first_(?:stage|pass)|orig(?:inal)?|initial|base(?:line)?|pre_?rerank)_?(?:rank|position|pos)"
    ],
    "changed": [r"(?:updated|changed|modified|valid|effective)_?(?:at|from|on|date|time)"],
}
_EVENT_GRADES = [
    (r"remov|cancel|refund|return|dislike|hide|delet", None),
    (r"click_?out", 1),
    (r"sale|sold|purchas|buy|bought|order|book(?!mark)|transaction|conver|paid", 3),
    (r"cart|basket|bag|checkout|wish|favou?rite|save|like|bookmark", 2),
    (r"click|tap|open|select|detail|play|visit", 1),
    (r"impression|view|show|seen|display|serve|none|skip", 0),
]
QUERY_TEXT = r"(?:search_|user_)?(?:query|keywords?|terms?|q)(?:_text|_string)?"
OUTCOME = (
    r"revenue|dwell|gross_book|order_(?:id|value|total|amount)|time_(?:on|spent)|purchase"
    r"|(?:^|_)(?:read|watch|play)_?time"
)
AFTER_THE_CLICK = (
    rf"{OUTCOME}|^next_|(?:^|_)scroll|(?:^|_)(?:click|conversion)_(?:time|ts)|clicked_at"
)


def snake(name: str) -> str:
    return canonical(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).replace(".", "_")


def named_like(role: str, names: Iterable[str]) -> list[str]:
    """The names that match a role's patterns, best match first."""
    names = list(names)
    matches = [n for p in ROLE_NAMES[role] for n in names if re.fullmatch(p, snake(n))]
    return list(dict.fromkeys(matches))


def event_grade(name: str) -> int | None:
    return next(
        (grade for pattern, grade in _EVENT_GRADES if re.search(pattern, canonical(name))), None
    )
