"""Names of the columns that clickrank adds beside the user's own."""

PREFIX = "__"

SOURCE = "__source"  # which input file, by its index in the list of files
LINE = "__line"
QUERY = "__query"  # a 64-bit key of the search id, or of the query-level features
ITEM = "__item"
GRADE = "__grade"
EVENTS = "__events"  # how many events a row was made of
CHANGED = "__changed"  # when a catalog row took effect
EMPTIED = "__emptied"  # of a change to an item, the columns that it empties
EVERYTHING = ""  # among those, it stands for the item's removal
IGNORED = "__ignored."  # starts the name of a catalog's ignored column, which is kept as text
OUTCOME_TIME = "__outcome_time"  # when a row got its grade
EVENT_NAME = "__event"  # of an event that was reported to the service
REPORTED = "__reported"  # whether a row is such an event
OFFERED = "__offered"  # whether a row's item was only returned, and an event must say it was shown
ARRIVAL = "__arrival"  # when the service received a row, in seconds
RETRY = "__retry"  # the key that an event shares with its copies of another time, or 0
MODEL_RANK = "__model_rank"  # in an explored answer, the position before the random swaps
BASELINE = "__rank."  # starts the name of a column of an answer's ranks under one baseline
UNSEEN = "__unseen_rank."  # the same, among the items that the visitor has not touched
IS_SEEN = "__is_seen"  # whether the visitor had touched an answer before
JUDGED = "__judged"  # the key of the rated query that a row is a copy of, or 0
SPLIT = "__split"
FOLD = "__fold"
OFFSET = "__offset"  # the log of the attention that a row had
ROW = "__row"  # a row's index in its part of the `label` artifact
INDICES = "__indices"  # with VALUES, a row's sparse features
VALUES = "__values"

TRAIN, VALIDATION, TEST = SUBSETS = ("train", "validation", "test")

ACTIVITY = "activity."  # starts the name of every activity column
RETRIEVAL = f"{ACTIVITY}retrieval_"  # starts the names of those that come from item neighbours
VISITOR_SILENCE = "__visitor_silence"  # the seconds since a row's visitor's last event
