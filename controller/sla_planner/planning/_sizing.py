"""Choose each count to minimise GPUs plus a price times expected misses.

If misses fall as the k-th power of the fleet, the optimum misses a share (GPU time of one request) / (k * price). So
the price that spends the error budget is about that GPU time over the budget, whatever the hardware or the traffic,
and the budget's own state corrects the rest. One price serves both components, so the budget goes where a miss is
dearest to prevent.
"""

from sla_planner.planning._arrays import Array
from sla_planner.planning._outlook import Outlook

_PRICE_SCALE = 0.27  # 1/k, for a request's GPU time on a saturated replica
_WORST_MOMENT = 3.0  # in budgets: a quiet hour's users are not given up because they are few
_REPAYING = 1.6  # at twice the usual price, the usual moment may miss one budget
_KEEP_PREMIUM = 1.2  # a running replica is worth more than a new one, whose start-up must be paid for


def miss_price(outlooks: list[Outlook], budget: float, urgency: float) -> float:
    """In GPU-seconds a request."""
    return (
        _PRICE_SCALE
        * urgency
        * sum(outlook.gpus * outlook.burstiness / outlook.capacity_per_s for outlook in outlooks)
        / budget
    )


def best_count(outlook: Outlook, current: int, price: float, budget: float, urgency: float) -> int:
    """Add for the load one start-up ahead; remove only what no moment until then would want.

    Where misses fall only slowly with the fleet, the price alone would settle for too many. So while the budget is
    behind, the forecast's mean must be served within a part of it.
    """
    repaying = outlook.usual <= outlook.unloaded + _WORST_MOMENT * budget / max(urgency, 1.0) ** _REPAYING

    def cheapest(shares: Array, price_per_s: float) -> int:
        tolerable = repaying & (shares <= outlook.unloaded + _WORST_MOMENT * budget)
        counts = outlook.counts[tolerable]
        if not len(counts):
            return int(outlook.counts[-1])
        return int(counts[(outlook.gpus * counts + price_per_s * shares[tolerable]).argmin()])

    wanted = cheapest(outlook.ahead, price * outlook.forecast_per_s)
    kept = cheapest(outlook.busiest, price * _KEEP_PREMIUM * outlook.busiest_per_s)
    return max(wanted, min(current, kept))
