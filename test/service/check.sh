# shellcheck shell=bash
# Runs shell functions as tests, and reports as "go test -v" does.

failures=0

# check NAME: runs test_NAME, which fails with its first failing command. Only then is its trace shown.
check() {
	local log status start=$SECONDS
	log=$(mktemp)
	echo "=== RUN   $1"
	set +e
	(
		set -ex
		"test_$1"
	) &>"$log"
	status=$?
	set -e
	if ((status == 0)); then
		echo "--- PASS: $1 ($((SECONDS - start))s)"
	else
		tail -n 40 "$log"
		echo "--- FAIL: $1 ($((SECONDS - start))s)"
		failures=$((failures + 1))
	fi
	rm "$log"
}

# not CMD...: unlike "!", it fails a test.
not() { if "$@"; then return 1; fi; }

# says PATTERN CMD...: the command prints a match, whatever its status.
says() {
	local output
	output=$("${@:2}" 2>&1) || true
	grep -qE -- "$1" <<<"$output"
}

# eventually CMD...
eventually() {
	local deadline=$((SECONDS + 30))
	while ((SECONDS < deadline)) && ! "$@"; do sleep 0.3; done 2>/dev/null
	((SECONDS < deadline)) || "$@"
}
