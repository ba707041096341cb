"""Common column and table names, and predicates on names."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

ID_NAMES = ("id", "nodeid", "node", "vertexid", "vertex")
LABEL_NAMES = ("class", "classlabel", "nodeclass", "isfraud", "fraud", "label", "labels", "y", "target")
LABEL_WORDS = {"fraud", "label", "class", "status", "outcome", "verdict", "result", "decision", "value"}
# A date column with one of these words is not the time at which its row came to exist.
NON_CREATION_WORDS = {
    "dob",
    "birth",
    "born",
    "birthday",
    "birthdate",
    "geburtsdatum",
    "last",
    "updated",
    "modified",
}
NON_CREATION_WORDS |= {"end", "to", "until", "closed", "due", "expiry", "expires", "expiration", "deadline"}
_CURRENCY_WORDS = {
    "currency",
    "ccy",
    "curr",
    "währung",
    "waehrung",
    "devise",
    "moneda",
    "moeda",
    "valuta",
    "waluta",
}
_MONEY_WORDS = {
    "amount",
    "amt",
    "price",
    "balance",
    "cost",
    "fee",
    "fees",
    "value",
    "revenue",
    "salary",
    "income",
}
_MONEY_WORDS |= {
    "spend",
    "paid",
    "budget",
    "mrr",
    "arr",
    "betrag",
    "preis",
    "saldo",
    "umsatz",
    "montant",
    "prix",
}
_MONEY_WORDS |= {"solde", "importe", "importo", "precio", "valor", "bedrag", "limit"}
NON_MONEY_WORDS = {
    "rate",
    "count",
    "num",
    "number",
    "days",
    "percent",
    "pct",
    "ratio",
    "weight",
    "converted",
    "base",
}
CLASS_WORDS = {"class", "label", "labels", "category", "type", "code", "id", "group", "cluster", "community"}
TITLE_NAMES = ("label", "name", "title", "displayname", "fullname")
WEIGHT_NAMES = ("weight", "weights", "edgeweight")
SPLIT_NAMES = ("split", "set", "subset", "partition", "mask", "dataset", "datasplit")
NODE_KIND_NAMES = ("nodetype", "nodekind", "entitytype", "vertextype", "ntype", "type", "kind", "labels")
RELATION_NAMES = (
    *("relation", "relationtype", "relationship", "relationshiptype", "edgetype", "linktype", "etype"),
    *("rel", "reltype", "predicate", "interaction", "type", "kind"),
)
NODE_TABLE_WORDS = {"node", "nodes", "vertices", "accounts", "users", "customers", "labels", "features"}
EDGE_TABLE_WORDS = {
    "edge",
    "edges",
    "edgelist",
    "links",
    "transactions",
    "transfers",
    "payments",
    "connections",
}
_ENDPOINT_WORDS = (
    ("source", "target"),
    *(
        (source_word, target_word)
        for source_word in ("src", "source")
        for target_word in ("dst", "dest", "destination", "tgt", "trg")
    ),
    ("from", "to"),
    *(("sender", target_word) for target_word in ("receiver", "recipient", "beneficiary")),
    *(
        (source_word, target_word)
        for source_word in ("orig", "origin")
        for target_word in ("dest", "destination")
    ),
    *(("payer", "payee"), ("buyer", "seller"), ("citing", "cited"), ("follower", "followee")),
    *(("follower", "followed"), ("caller", "callee"), ("rater", "ratee"), ("head", "tail"), ("start", "end")),
    *(("u", "v"), ("1", "2"), ("a", "b")),
)
_ID_WORDS = {"id", "pk", "uuid", "guid", "key", "no", "nr", "ref"}
_HIERARCHY_WORDS = {
    "manager",
    "mgr",
    "supervisor",
    "boss",
    "parent",
    "reports",
    "mentor",
    "referrer",
    "referred",
}
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "suid", "key", "no", "nr", "number", "code", "index", "row", "ref"}
_IDENTIFIER_WORDS |= {"pk", "zip", "postcode", "phone", "ssn", "iban"}
# Words for a node's role in an edge, which do not name an entity.
_ROLE_WORDS = {word for pair in _ENDPOINT_WORDS for word in pair}
_ROLE_WORDS |= {"debit", "credit", "lender", "borrower", "left", "right"}
_ROLE_WORDS |= {"supervisor", "boss", "inviter", "invitee", "invited", "by"}
_ROLE_WORDS |= {
    "friend",
    "contact",
    "neighbour",
    "neighbor",
    "parent",
    "child",
    "manager",
    "referrer",
    "referred",
}
_ROLE_WORDS |= {
    "counterparty",
    "partner",
    "other",
    "related",
    "linked",
    "peer",
    "following",
    "subject",
    "object",
}
_GENERIC_WORDS = {"node", "vertex", "vertice", "edge", "link", "column", "name", "unnamed", "num", "shared"}
_GENERIC_WORDS |= {"edgelist", "sheet", "table", "tbl", "data", "label", "feature"}
_NON_ENTITY_WORDS = _ROLE_WORDS | _GENERIC_WORDS | _IDENTIFIER_WORDS
COMMON_ENTITIES = {
    "user",
    "item",
    "movie",
    "product",
    "customer",
    "author",
    "paper",
    "venue",
    "merchant",
    "account",
}
# Words that distinguish the partitions of one table.
_PARTITION_WORD = re.compile(
    r"\d+|.|jan(uary?)?|feb(ruary?)?|mar(ch)?|märz|apr(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?|sep(t|tember)?"
    r"|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?|week|month|year|part|batch|sheet|copy|first|second|third|last"
    r"|next|this|old|new|early|late|more|rest|extra|train|test|val|one|two|three|north|south|east|west"
)
_QUANTITY_WORDS = {"per", "of", "in", "on"}  # "lines of code", "spend per customer"
# "customer" or "row index" holds codes, but "credit index" or "txn num" holds a quantity.
_AMBIGUOUS_ID_WORDS = {"index", "number", "num"}
_AMBIGUOUS_ID_WORDS |= {"account", "acct", "card", "customer", "client", "user", "member", "device"}
_GLUED_ID = re.compile(
    r"(account|acct|card|customer|cust|client|user|member|device|order|txn?|row)(id|no|num)"
)
_PERSONAL_WORDS = {"name", "email", "address", "url"}
_HEADER_NAMES = {
    *ID_NAMES,
    *LABEL_NAMES,
    *TITLE_NAMES,
    *WEIGHT_NAMES,
    *SPLIT_NAMES,
    "source",
    "from",
    "to",
    "src",
    "dst",
} - {"y"}


@lru_cache(4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lower-case words and numbers of a name such as "FromNodeId" or "account_1"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def normalize_name(name: str) -> str:
    """Return `name` without letter case, spaces and punctuation."""
    return "".join(split_words(name)) or name.strip()


def find_known_names(names: Sequence[str], known_names: Sequence[str]) -> list[str]:
    """Return those of `names` whose normal form is in `known_names`, in the order of `known_names`."""
    return sorted(
        (name for name in names if normalize_name(name) in known_names),
        key=lambda name: known_names.index(normalize_name(name)),
    )


def find_endpoint_names(names: Sequence[str]) -> tuple[str, str] | None:
    """Return two names that differ only as source and target do, such as "from_account" and "to_account"."""
    return next(
        (
            pair
            for source_word, pair in _iterate_name_pairs(names)
            if not _is_measurement(split_words(pair[0]), source_word)
        ),
        None,
    )


def find_paired_names(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return pairs such as "Interactor A" and "Interactor B", which may be endpoints."""
    return [pair for _, pair in _iterate_name_pairs(names)]


def _iterate_name_pairs(names: Sequence[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield (source word, names) for names that differ only by a pair of `_ENDPOINT_WORDS`, best first."""
    by_words = {split_words(name): name for name in reversed(names)}
    shortest_first = sorted(dict.fromkeys(map(split_words, names)), key=len)
    for source_word, target_word in _ENDPOINT_WORDS:
        for words in (words for words in shortest_first if source_word in words):
            if other := by_words.get(tuple(target_word if part == source_word else part for part in words)):
                yield source_word, (by_words[words], other)


def extract_entity_name(name: str) -> str:
    """Return the singular noun in a name: "account" for "from_account_id" or "Accounts", or ""."""
    words = [_make_singular(word) for word in split_words(name) if not word.isdigit()]
    if words and (match := _GLUED_ID.fullmatch(words[-1])):
        words[-1] = match[1]
    return " ".join(word for word in dict.fromkeys(words) if word not in _NON_ENTITY_WORDS)


def is_same_entity(first: str, second: str) -> bool:
    """Return whether two entity names end in the same noun, as "account" and "bank account" do."""
    shorter, longer = sorted((first, second), key=len)
    plural_endings = ("", "n", "en") if len(shorter) > 4 else ("",)  # "Kunde" and "Kunden"
    return bool(shorter) and f" {longer}".endswith(tuple(f" {shorter}{ending}" for ending in plural_endings))


def is_same_key_name(column: str, key: str) -> bool:
    """Return whether `column` is `key` plus a role or number, like "Vertex 1". A bare "id" never is."""
    words, key_words = (
        [word for word in split_words(name) if word not in _ROLE_WORDS] for name in (column, key)
    )
    is_specific = bool(extract_entity_name(key)) or bool({"node", "vertex"} & set(key_words))
    return is_specific and "".join(words) == "".join(key_words) and not is_role_name(key)


def is_id_name(name: str) -> bool:
    """Return whether the name says "id", which is stricter than `is_identifier_name`."""
    words = split_words(name)
    is_glued = bool(words and _GLUED_ID.fullmatch(words[-1]))
    return is_glued or (is_identifier_name(name) and bool(_ID_WORDS & {words[0], words[-1]}))


def is_hierarchy_name(name: str) -> bool:
    """Return whether a name, such as "manager_id" or "reports_to", refers to its own table."""
    words = set(split_words(name))
    return bool(words & _HIERARCHY_WORDS) and (is_id_name(name) or words <= _HIERARCHY_WORDS | {"to", "by"})


def is_reference_name(name: str) -> bool:
    """Return whether a column is named after the role of the row it refers to, as "assigned_to" is."""
    is_passive = bool(re.fullmatch(r".*ed (by|to)( id)?", " ".join(split_words(name))))
    return is_passive or is_hierarchy_name(name) or (is_id_name(name) and is_role_name(name))


def make_unique_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, or else the first of "name 2", "name 3" and so on that is not in `taken`."""
    candidates = (name, *(f"{name} {number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def is_entity_key_name(column: str) -> bool:
    """Return whether a column is named after the entity whose ids it holds, like "venue_id" or "movie"."""
    return bool(extract_entity_name(column)) and (
        is_key_name(column) or extract_entity_name(column) in COMMON_ENTITIES
    )


def is_role_name(column: str) -> bool:
    """Return whether a column is named after a node's role in an edge, like "payee"."""
    return any(len(word) > 1 and word in _ROLE_WORDS for word in split_words(column))


def strip_partition_words(title: str) -> list[str]:
    """Return a table name's words without periods and partitions: ["transfers"] for "transfers_2024_May"."""
    return [word for word in split_words(title) if not _PARTITION_WORD.fullmatch(word)]


def _make_singular(word: str) -> str:
    if word.endswith("ies") and word not in ("movies", "series", "species"):
        return f"{word[:-3]}y"
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<=..[^su])s$", "", word)


def _is_measurement(words: tuple[str, ...], source_word: str) -> bool:
    """Return whether a name pair such as "start date" and "end date", or "x1" and "x2", holds no ids."""
    other_words = set(words) - {source_word}
    if source_word in ("start", "head", "u", "1", "a"):
        return not (
            other_words <= {"node", "vertex", "id", "tx", "user", "account"}
            and (other_words or source_word in ("u", "head"))
        )
    return bool(
        other_words
        & {
            "date",
            "time",
            "year",
            "age",
            "valid",
            "country",
            "city",
            "bank",
            "port",
            *_MONEY_WORDS - {"paid"},
        }
    )


def is_identifier_name(name: str) -> bool:
    """Return whether digits under this name are a code rather than a quantity."""
    words = split_words(name)
    if _QUANTITY_WORDS & set(words[:-1]):
        return False
    return bool(words) and (
        words[-1] in _IDENTIFIER_WORDS or words[0] in ("id", "unnamed") or normalize_name(name) in ID_NAMES
    )


def is_possible_identifier_name(name: str) -> bool:
    """Return whether digits under this name are a code if they are all distinct, or all long."""
    words = split_words(name)
    if not words or _QUANTITY_WORDS & set(words) or normalize_name(name) == "index":
        return name.strip() in ("#", "№")
    return name.endswith("#") or words[-1] in _AMBIGUOUS_ID_WORDS or bool(_GLUED_ID.fullmatch(words[-1]))


def is_key_name(name: str) -> bool:
    """Return whether the name suggests that a column holds ids."""
    return is_identifier_name(name) or is_possible_identifier_name(name)


def is_personal_name(name: str) -> bool:
    """Return whether a value of several words under this name identifies its row rather than describes it."""
    return bool(split_words(name)) and split_words(name)[-1] in _PERSONAL_WORDS


def is_money_name(name: str) -> bool:
    return bool(_MONEY_WORDS & set(split_words(name))) or normalize_name(name) in (
        "total",
        "subtotal",
        "net",
        "gross",
        "sales",
    )


def is_currency_name(name: str) -> bool:
    """Return True for "Payment Currency" and "ccy_code", but not for "curr_job"."""
    nouns = [
        word for word in split_words(name) if not word.isdigit() and word not in ("code", "iso", "name", "id")
    ]
    return bool(nouns) and (nouns[-1] in _CURRENCY_WORDS or nouns[0] == "currency")


def is_display_name(name: str) -> bool:
    """Return whether a column may hold its row's name: "company_name" may, "actor_2_name" does not."""
    return "name" in split_words(name) and not any(map(str.isdigit, split_words(name)[:-1]))


def count_header_names(cells: Sequence[str], expected_names: Sequence[str]) -> int:
    """Return how many of a row's cells are common column names, or are in `expected_names`."""
    expected = {normalize_name(name) for name in expected_names if not name.isdigit()}
    short_cells = [cell for cell in cells if len(cell) <= 60]
    match_count = sum(
        normalize_name(cell) in _HEADER_NAMES
        or normalize_name(cell) in expected
        or split_words(cell)[-1:] == ("id",)
        for cell in short_cells
    )
    return max(
        match_count, 2 if find_endpoint_names(short_cells) and not _has_numbered_cells(short_cells) else 0
    )


def _has_numbered_cells(cells: Sequence[str]) -> bool:
    """Return whether cells that look like endpoint names could be data: "user1 user2" or "u v"."""
    source_word, _ = find_endpoint_names(cells) or ("", "")
    return bool({"1", "a", "u"} & set(split_words(source_word))) and split_words(source_word)[:1] not in (
        ("node",),
        ("id",),
        ("tx",),
    )
