"""A JIT reuses addresses, so what is at one depends on when you ask."""

from typing import NamedTuple

from itlbprof.symbols.spans import Symbol, claims

LONGEST_NAME = 4096
MAX_CLAIMS = 2_000_000
NEVER = 2**64


class Tenant(NamedTuple):
    since_ns: int
    symbol: Symbol


Claim = tuple[Tenant, int, int]  # of addresses[first:last]


def tenants_by_address(count: int, found: list[Claim]) -> list[list[Tenant]]:
    """For each of `count` addresses, newest first. `found` is oldest first."""
    demand = sum(last - first for _, first, last in found)
    depth = len(found) if demand <= MAX_CLAIMS else max(1, MAX_CLAIMS // count)
    return claims(count, reversed(found), depth)


def timeline(tenants: list[Tenant]) -> list[Tenant]:
    """Oldest first. Of those that came at one time, the last one listed stands."""
    kept = tenants[:1]
    for tenant in tenants[1:]:
        if tenant.since_ns < kept[-1].since_ns:
            if kept[-1].since_ns == NEVER or kept[-1].symbol == tenant.symbol:
                kept.pop()
            kept.append(tenant)
    return kept[::-1]


def is_ambiguous(tenants: list[Tenant]) -> bool:
    """Whether two differently named tenants have no times to tell them apart."""
    return len({(t.since_ns, t.symbol.name) for t in tenants}) > len({t.since_ns for t in tenants})
