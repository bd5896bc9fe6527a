#!/bin/bash
# The one step of the GitHub Action in ../../action.yml.
set -euo pipefail

die() {
	echo "::error::agentd: $*"
	exit 125
}

# A hosted runner is new for each job, so the action builds agentd from its own source.
provide() {
	local bin=/usr/local/lib/agentd-action
	PATH=$bin:$PATH
	[[ ! -x $bin/agentctl ]] || return 0
	sudo -n true || die "agentctl is not installed, and without sudo it cannot be; install the package on this runner"
	echo "::group::Build and start agentd"
	sudo -n env PATH="$PATH" "$GITHUB_ACTION_PATH/scripts/deps" build
	make -C "$GITHUB_ACTION_PATH" build
	sudo -n install -D -t $bin "$GITHUB_ACTION_PATH"/bin/agent{d,d-broker,d-proxy,ctl}
	sudo -n sh -c "setsid -f $bin/agentd >/var/log/agentd-action.log 2>&1 </dev/null"
	for _ in {1..600}; do
		agentctl ps &>/dev/null && echo "::endgroup::" && return
		sleep 0.1
	done
	sudo -n cat /var/log/agentd-action.log
	die "the daemon did not start"
}

random() { od -An -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

[[ -n ${INPUT_RUN-} ]] || die "the input 'run' is empty; give the script to confine"
name=step-$(random 4)
flags=()
[[ -z ${INPUT_POLICY-} ]] || flags+=(--policy "$INPUT_POLICY")
[[ -z ${INPUT_PROFILE-} ]] || flags+=(--profile "$INPUT_PROFILE")
[[ ! -d ${RUNNER_TOOL_CACHE-} ]] || flags+=(--allow-read "$RUNNER_TOOL_CACHE")
read -rd '' -a hosts <<<"${INPUT_ALLOW_HOSTS-}" || true # it ends at the end of the text
for host in "${hosts[@]}"; do flags+=(--allow-host "$host"); done
case ${INPUT_FAIL_ON_DENIAL:-false} in
true) strictness=(--fail-on-denial) ;;
false) strictness=() ;;
*) die "the input 'fail-on-denial' must be true or false" ;;
esac
type -P agentctl >/dev/null || provide
agentctl help github-step &>/dev/null || die "the runner's agentctl is older than this action; upgrade its package"

# Through these files a step sets up the later ones, which are not confined.
for variable in GITHUB_ENV GITHUB_PATH GITHUB_OUTPUT GITHUB_STATE GITHUB_STEP_SUMMARY; do
	if [[ -n ${!variable-} ]] && agentctl check "${flags[@]}" write "${!variable}" &>/dev/null; then
		die "the policy lets the script write \$$variable; protect the runner's temporary folder, or move it"
	fi
done

echo "sandbox=$name" >>"$GITHUB_OUTPUT"
# The script may be able to write this file, so bash must have read all of it by then: hence the braces.
{
	set +e
	# The runner also takes orders from what a step prints. github-step lets only masks through.
	agentctl run --name "$name" "${flags[@]}" "${strictness[@]}" -- bash --noprofile --norc -eo pipefail -c "$INPUT_RUN" 2>&1 |
		agentctl github-step "$name"
	status=${PIPESTATUS[0]} reported=${PIPESTATUS[1]}
	# 125 may mean that no sandbox was made, or be the script's own status.
	((reported == 0 || status == 125)) || echo "::warning::agentd: no report could be made"
	exit "$status"
}
