package main

// hookCall times the whole process, from inside a sandbox, as an agent would start it. No request is pending.
func hookCall(b *bench) error {
	const script = `calls=10 spent=0
for _ in $(seq $calls); do
	mkdir .vscode 2>/dev/null && exit 1
	start=${EPOCHREALTIME/./}
	agentctl hook claude <<<'{"hook_event_name": "PostToolUse"}' >reply
	((spent += ${EPOCHREALTIME/./} - start))
	grep -q vscode reply
done
echo $((spent / calls))e-3`
	return b.compare("hook", []side{agentd}, rules{}, b.printed, "bash", "-ec", script)
}
