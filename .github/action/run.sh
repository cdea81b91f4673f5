#!/usr/bin/env bash
# Runs hookproof for action.yml. Inputs arrive in the environment, so that none is ever read as shell code.
set -euo pipefail

arguments=("$COMMAND")
# These come first, as the arguments may end in `-- COMMAND...`.
case $COMMAND in
  conform | compare | claims | soak | report)
    report=$REPORTS/$COMMAND
    arguments+=("--out=$report.md" "--json=$report.json" "--junit=$report.xml" "--html=$report.html")
    ;;
esac

# White space separates words, and quotes group them. Every other character, a backslash too, stands for itself.
readonly SEPARATOR='^[[:space:]]+'
readonly WORD_PART="^(\"([^\"]*)\"|'([^']*)'|([^[:space:]\"']+))"
remaining="$ARGS "
unset word
while [[ $remaining ]]; do
  if [[ $remaining =~ $SEPARATOR ]]; then
    if [[ ${word+set} ]]; then arguments+=("$word"); fi
    unset word
  elif [[ $remaining =~ $WORD_PART ]]; then
    word=${word-}${BASH_REMATCH[2]-}${BASH_REMATCH[3]-}${BASH_REMATCH[4]-}
  else
    echo 'error: the input "args" has a quote that is not closed' >&2
    exit 2
  fi
  remaining=${remaining:${#BASH_REMATCH[0]}}
done

exec "$HOOKPROOF" "${arguments[@]}"
