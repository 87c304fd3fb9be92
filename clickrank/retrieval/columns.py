"""The kinds of recommendation, and the features that retrieval gives each candidate."""

from typing import Literal, get_args

from clickrank.io.fields import RETRIEVAL

Kind = Literal["similar", "together", "again"]
"""Those that a request can name."""
KINDS = ("for_you", *get_args(Kind))
FOR_YOU, SIMILAR, TOGETHER, AGAIN = range(len(KINDS))
LESSONS = {
    "for_you": "visitors who touch or buy something after something else",
    "similar": "views of one item after another, or a catalog and customers who change to an "
    "item like the one that they bought before",
    "together": "orders of several items",
    "again": "customers who buy an item a second time",
}
"""What a log must have to teach each kind."""

OF_THE_POOL = {
    "score": "how strongly the visitor's items lead to it",
    "after_last": "how often it follows the last touched item",
    "with_last": "visits with it and the last touched item",
    "close_to_last": "closeness to the last touched item",
    "close_to_second_last": "closeness to the item touched before the last",
    "after_recent": "how often it follows the recently touched items",
    "close_to_recent": "closeness to the recently touched items",
    "close_to_all": "closeness to all touched items",
    "linked_touches": "touched items that lead to it",
    "two_steps_from_last": "closeness to the neighbours of the last touched item",
    "two_steps_from_recent": "closeness to the neighbours of the recently touched items",
    "like_last": "rare values that it shares with the last touched item",
    "touch_count": "times that the visitor touched it",
    "steps_since_touch": "steps since the visitor touched it",
    "best_grade": "grade of what the visitor did with it",
    "bought_with_cart": "how often it is bought with the cart or the last items",
    "orders_with_cart": "orders with it and the cart or the last items",
    "goes_with_cart": "closeness in orders to the cart or the last items",
    "goes_with_recent": "closeness in orders to the recently touched items",
    "two_orders_from_cart": "closeness in orders to what goes with the cart or the last items",
    "times_bought": "times that the customer bought it",
    "bought_lately": "times that the customer bought it in their latest orders",
    "orders_since_bought": "orders since the customer bought it",
    "days_since_bought": "days since the customer bought it",
    "days_since_first_bought": "days since the customer first bought it",
}
_OF_THE_ITEM = {
    "score_of_best": "how strongly the visitor's items lead to it, against the best",
    "bought_with_cart_of_best": "how often it is bought with the cart, against the best",
    "popularity": "its touches per million",
    "recent_popularity": "its recent touches",
    "weekly_share": "its touches per million, of about the last week",
    "monthly_share": "its touches per million, of about the last month",
    "momentum": "its popularity of the last week, over that of the last month",
    "repeat_rate": "how often visitors come back to it",
    "rebuy_rate": "how often customers buy it again",
    "usual_interval": "days until customers usually buy it again",
    "due": "days since the customer bought it, over the days that they usually wait",
    "share_of_orders": "share of the customer's orders that had it",
    "likeness_to_last": "likeness in the catalog to the last touched item",
    "likeness_to_recent": "likeness in the catalog to the recently touched items",
    "likeness_to_all": "likeness in the catalog to all touched items",
}
_OF_THE_VISITOR = {
    "last_popularity": "popularity of the last touched item",
    "touches": "the visitor's touches",
    "touched_items": "items that the visitor touched",
    "touches_in_visit": "touches in this visit",
    "orders": "the customer's orders",
    "own_rebuy_rate": "how often the customer buys an item again",
    "is_given": "whether the request names items",
    "kind": "the kind of recommendation",
}
WORDS = {RETRIEVAL + n: w for n, w in (OF_THE_POOL | _OF_THE_ITEM | _OF_THE_VISITOR).items()}
"""Each feature in plain words, in the order in which `features.describe` fills them."""
COLUMNS = list(WORDS)
KIND = RETRIEVAL + "kind"


def kind_name(kind: str) -> str:
    names = {"together": "bought together", "again": "buy again", "unseen": "for you, unseen items"}
    return names.get(kind, kind.replace("_", " "))
