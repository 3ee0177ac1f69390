# The bash that starts a Ray worker reads this. It adds the hook to the node's own PYTHONPATH, and
# then hands over to the script that BASH_ENV named before, if any.
export PYTHONPATH="${BASH_SOURCE%/*}${PYTHONPATH:+:$PYTHONPATH}"
export BASH_ENV="$BASH_BEFORE_DATAURL_CACHE"
unset BASH_BEFORE_DATAURL_CACHE
if [ -r "$BASH_ENV" ]; then . "$BASH_ENV"; fi
