"""The chosen constants that several modules share, and those of the sizing. Times are in seconds."""

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400

# Evidence.
RECOVERY_READINGS = 3  # good readings before the fallback flag clears, so that it cannot flap
PERSISTENCE_S = 60.0  # a queue, a silent pod or an idle one is a fault only once it has outlasted a burst
STUCK_S = 120.0  # no output for this long means that the engines are stuck; a long prefill takes less
LONG_REQUEST = 3  # few requests last longer than this many times the mean
WARM_UP_S = 60.0  # a new replica is slow while it compiles kernels and fills its cache
STEADY_CHANGE = 0.1  # a fleet that changes by less than this share is still steady enough to learn from
AVERAGE_S = 120.0  # the memory of the running averages: request mix, request lifetime and coverage
MIN_COVERAGE = 0.6  # with latency seen on a smaller share of requests than this, the attainment means little
QUEUE_TOLERANCE = 4.0  # a queue gauge may be this many times what Little's law gives before it is disbelieved
PROVING_RANGE = 1.5  # replicas must grow, or their load fall, by this factor to show whether more of them help
ASSUMED_STARTUP_S = 120.0  # a mid-sized model loading from a local disk

# Latency.
SAMPLE_HALF_LIFE_S = 1200.0  # recent windows count most, as the traffic mix drifts
OLD_SAMPLE_WEIGHT = 0.1  # an old window still holds the fit in place where traffic no longer goes
ENOUGH_REQUESTS = 20.0  # requests in one window share its luck, so more than this add little evidence
TRUST_WINDOWS = 6  # the fewest windows that can show whether the model fits
RECENT_WINDOWS = 12  # the correction factor and the model's error cover this many
OTHER_REQUESTS = 2.0  # prompts or answers this many times longer or shorter may not follow what was learned
MAX_CORRECTION = 2.0  # a larger error needs a refit, not a factor
MAX_ERROR = {"ttft": 0.5, "itl": 0.25}  # in three of four recent windows; queueing makes TTFT's mean the noisier
HARDWARE_CHANGE = 0.1  # if nearly all recent windows are off by this much, the older ones are dropped
CAPACITY_DOUBT = 0.2  # the log-deviation of true capacity around the fitted one, within the loads seen
TAIL_DOUBT = 0.6  # the log-deviation of the latency tail's width around its default
TTFT_TAIL = 1.5  # waits come in runs, so their tail is longer than an exponential of the same mean
ITL_TAIL = 0.4  # the default log-deviation of the part of a request's ITL that load adds
SATURATION = (0.95, 1.2)  # from the first to the second share of its capacity, a replica comes to miss every request
THROUGHPUT_LIMIT = 2.0  # an unreachable limit is raised by this many unloaded latencies, which leaves room for load

# Demand.
LOAD_MEMORIES_S = (45.0, 240.0, 1500.0)  # the moving averages that a rule can follow
WILD_LOAD = 3.0  # a load beyond this many times the day's highest is believed in steps, as it may be a bad reading
PERIOD_CORRELATION = 0.4  # a job on a schedule gives more than this, and noise gives about 0
CLEAR_RISE = 0.15  # earlier periods say that load is coming only if they rose by more than this share

# The rules that the replay chooses from.
RETUNE_S = 3600
HOLDS_S = (0.0, 400.0, 1200.0, 3600.0, 10800.0)  # how long a peak can be held; never less than a start-up
SPARES = (0.0, 0.7)  # replicas; a fleet of one or two misses at far lower loads than a large one
PERIOD_WEIGHTS = (1.0, 1.2)  # the second lets a rule keep less headroom between the peaks that it expects
HEADROOMS = (0.76, 3.5)  # the least and the most; a held peak and the spare make up for one below 1
HEADROOM_STEP = 0.01

# How it chooses.
# Of the error budget: the least that load gets, the most that is planned, and the most with the reserve.
SPENDS = (0.3, 0.9, 1.0)
RESERVE = 0.5  # the share of the replay's worst stretch that is kept in hand
USUAL_HOLD_S = 1200.0  # about as long as a surge lasts: the length of that stretch, and of a hold that needs no proof
SHAPE_DOUBT = 0.07  # a hold e times shorter needs as much proof as a headroom that is 30% from 1
START_COST_S = 180.0  # beyond its billed start-up, a new replica has a cold cache and will have to drain
SETTLING_S = 300.0  # requests have ended, and new replicas have worked off a queue, within this time
SURGES = (0.05, 0.15, 0.3, 0.6)  # the sizes of those that the history has not shown, as shares of the load
SURGES_A_DAY = (1.0, 100.0)  # how many of them are expected always, and how many more with no history at all
MOST_SURGING = 0.25  # the most of the time that the latter take up, however slow the start-up
YOUNG_S = 10800.0  # with this much history, a quarter of the latter are left
FEEDBACK_GAINS = (2.5, 7.5)  # overspending a tenth of a budget cuts the allowance by e^0.25, or e^1 past the reserve

# Sizing.
IGNORED_FALL = 0.15  # of the replicas beyond `MAX_STEP_UP`: a large fleet does not follow each change of its rule
WORST_MOMENT = 3.0  # without a model, misses of this many budgets call for more replicas
DRAIN_STARTUPS = 1.5  # a queue is worked off over this many horizons; faster would buy replicas that come too late
IDLE_S = 300.0  # the shortest time without requests after which the fleet goes to its minimum
BLIND_GROWTH = (1.25, 4.0)  # without a model, the least and the most by which pressure multiplies the fleet
SLACK = 0.6  # without a model, a replica can go while latency is below this share of its limit
LIGHT_BATCH = {"prefill": 0.25, "decode": 2.0, "aggregated": 1.0}  # running requests at which a replica is nearly idle

# Batch.
FILLED_MISSES = 0.3  # batch may fill a replica until this share of the error budget misses; surges need the rest
FULLEST = 0.9  # and to this share of saturation at most, so that a queue drains
DEADLINE_SHARE = 0.9  # of the capacity that is expected until a deadline, the share that is counted on
DEADLINE_RESERVE_S = 660.0  # a backlog should end this long and a start-up early, since spare capacity comes and goes
FEW_REQUESTS = 3.0  # this many, or this many misses, may be chance

# Variants.
ROUTING_MEMORY_S = 600.0  # the memory of each variant's share of the requests; a window's share is mostly chance
RETRY_S = 600.0  # how long it is believed that pods cannot be had; growth that did not help waits twice as long

# Guards.
MAX_STEP_UP = 8  # replicas, or a doubling if that is more: one wild reading cannot claim the cluster
