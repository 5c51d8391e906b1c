"""Fetch every test server. One that cannot be had fails the run only under CI=true; elsewhere its tests skip."""

import sys

from tests.stack.install import BUNDLES, Unavailable, in_ci

failed = False
for bundle in BUNDLES:
    try:
        bundle.ensure(retry=True)
    except Unavailable as error:
        print(error, file=sys.stderr)
        failed = True
sys.exit(failed and in_ci())
