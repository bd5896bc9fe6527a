#!/bin/bash
# The GitHub Action in ../../action.yml. This provides a daemon where the runner has none, and agentctl does the rest.
#
#   action.sh main|post
set -euo pipefail

action=$(cd "$(dirname "$0")/../.." && pwd)
package=${INPUT_PACKAGE-}
config=${INPUT_CONFIG-}

die() {
	echo "::error::agentd: $*"
	exit 125
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

alive() { grep -qs '^State:.[^Z]' "/proc/$1/status"; }

unpack() {
	as_root dpkg-deb --extract "$package" "$1" || die "the input 'package' is no .deb; make one with 'make package'"
	as_root test -x "$1/usr/bin/agentd" || die "the input 'package' lacks agentd; make one with 'make package'"
}

# The job's settings for Go are for its own code. actions/setup-go, for one, forbids fetching the Go that agentd needs.
build() (
	unset GOOS GOARCH GOFLAGS GOEXPERIMENT
	export GOTOOLCHAIN=auto GOWORK=off
	echo "::group::Build agentd"
	as_root env PATH="$PATH" "$action/scripts/deps" build &&
		make -C "$action" build &&
		as_root install -D -t "$1/usr/bin" "$action"/bin/agent{d,d-broker,d-proxy,ctl} &&
		echo "::endgroup::"
)

# The daemon has one folder of root's for its programs, its socket and its state, which goes at the job's end.
start_daemon() {
	local home flags=()
	[[ -z $package || -f $package ]] || die "the input 'package' names no file; fetch it in an earlier step"
	[[ -z $config || -f $config ]] || die "the input 'config' names no file; check it out in an earlier step"
	[[ -z $config ]] || flags=(--config "$(realpath -s -- "$config")")
	as_root true || die "agentctl is not installed, and without sudo it cannot be; install the package on this runner"
	home=$(as_root mktemp -d /var/lib/agentd-job.XXXXXX)
	echo "daemon=$home" >>"$GITHUB_STATE"
	if [[ -n $package ]]; then
		unpack "$home"
	else
		build "$home" || die "it could not be built; give a prebuilt one as the input 'package'"
	fi
	as_root chmod -R a+rX "$home"
	export AGENTD_SOCKET=$home/agentd.sock PATH=$home/usr/bin:$PATH
	# shellcheck disable=SC2016 # it is for root's shell
	as_root sh -c 'umask 022; cd "$0"; setsid env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@" >log 2>&1 & echo $! >pid' \
		"$home" "$home/usr/bin/agentd" --socket "$AGENTD_SOCKET" --state-dir "$home/state" "${flags[@]}"
	await_daemon "$home"
	echo "$home/usr/bin" >>"$GITHUB_PATH"
	printf '%s\n' "AGENTD_SOCKET=$AGENTD_SOCKET" "AGENTD_STARTED_WITH=$(started_with)" >>"$GITHUB_ENV"
}

await_daemon() {
	for _ in {1..1200}; do
		! agentctl ps &>/dev/null || return 0
		alive "$(<"$1/pid")" || break
		sleep 0.05
	done
	cat "$1/log"
	die "the daemon did not start; its own words are above"
}

started_with() { printf '%q %q' "$package" "$config"; }

# An input that is for starting a daemon must not be passed over in silence.
use_running_daemon() {
	[[ -n $package$config && ${AGENTD_STARTED_WITH-} != "$(started_with)" ]] || return 0
	[[ -z ${AGENTD_STARTED_WITH-} ]] ||
		die "an earlier step has started the daemon; give 'package' and 'config' to the first step that uses the action"
	[[ -z $config ]] ||
		die "this runner has agentd installed, whose config is its administrator's; leave out the input 'config'"
	echo "::notice::agentd: this runner has agentd installed, which is used in place of the input 'package'"
}

stop_daemon() {
	local home=$1 pid
	if [[ -s $home/pid ]]; then
		pid=$(<"$home/pid")
		# Its sinks get the last events as it stops. The number may be another's by now, if it has died.
		if [[ $(as_root readlink "/proc/$pid/exe") == "$(realpath "$home")/usr/bin/agentd" ]]; then
			as_root sh -c "kill $pid"
			while alive "$pid"; do sleep 0.05; done
		fi
	fi
	[[ ! -d $home/state ]] || as_root "$home/usr/bin/agentd" --state-dir "$home/state" --teardown
	as_root rm -rf --one-file-system "$home"
}

main() {
	if type -P agentctl >/dev/null; then use_running_daemon; else start_daemon; fi
	agentctl help github-action &>/dev/null || die "this agentctl is older than the action; upgrade its package"
	echo "agentctl=$(type -P agentctl)" >>"$GITHUB_STATE"
	exec agentctl github-action main "$action"
}

post() {
	local status=0
	[[ -z ${STATE_use-} ]] || "${STATE_agentctl:?}" github-action post "$STATE_use" || status=$?
	[[ -z ${STATE_daemon-} ]] || stop_daemon "$STATE_daemon"
	exit "$status"
}

case ${1-} in
main) main ;;
post) post ;;
*) die "usage: action.sh main|post" ;;
esac
