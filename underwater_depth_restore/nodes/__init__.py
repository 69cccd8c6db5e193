"""The depth and restoration nodes, and their common infrastructure."""

from ..common.threads import use_one_blas_thread

use_one_blas_thread()
