package importer

import (
	"slices"
	"strings"
)

const onlyTheAgent = "only the agent enforces this; keep it in its settings"

// unmatched says why keys that the other tools document have no counterpart.
var unmatched = []struct {
	kind      difference
	keys, why string
}{
	{wider, "hooks defaultMode disableBypassPermissionsMode disableAutoMode allowedMcpServers deniedMcpServers " +
		"allowManagedPermissionRulesOnly allowManagedHooksOnly approval_policy allowed_approval_policies web_search " +
		"allowed_web_search_modes remote_sandbox_config allow_login_shell mcp_servers apps tools", onlyTheAgent},
	{wider, "httpProxyPort socksProxyPort mitmProxy tlsTerminate parentProxy upstreamProxy mitm",
		"agentd needs no proxy, so one of yours no longer sees or filters the traffic"},
	{wider, "allowManagedReadPathsOnly allowManagedDomainsOnly managed_allowed_domains_only",
		"what users must not lift belongs in the daemon's baseline"},
	{wider, "blockReadsOutsideWorkingDirectories", "the system, toolchains and files.read stay readable"},
	{dropped, "excludedCommands allowUnsandboxedCommands",
		"the whole process tree is confined, and no command can leave it"},
	{dropped, "enabled failIfUnavailable disabled", "agentd always confines, or does not start the command"},
	{dropped, "autoAllowBashIfSandboxed", "it is about the agent's own prompts"},
	{dropped, "enableWeakerNestedSandbox enableWeakerNetworkIsolation", "agentd has no weaker mode"},
	{dropped, "allowAppleEvents allowMachLookup windows macos wslInterop", "it is for another operating system"},
	{dropped, "ripgrep mandatoryDenySearchDepth seccomp bwrapPath socatPath git forceNewSession proxy_url socks_url " +
		"http_port socks_port enable_socks5 enable_socks5_udp allow_upstream_proxy " +
		"dangerously_allow_non_loopback_proxy acceptSharedBinaryCannotRuntimeDeny experimental_use_profile",
		"it sets up machinery that agentd does not use"},
	{dropped, "ignoreViolations", "write quiet: true on a rule to keep its denials out of summaries"},
	{dropped, "allowPty", "terminals always work"},
	{dropped, "allowLocalBinding allow_local_binding", "servers inside always work"},
	{dropped, "strictAllowlist defaultAction", "an unlisted host is always refused"},
	{dropped, "allowAllUnixSockets allow_unix_sockets dangerously_allow_all_unix_sockets",
		"list each socket in sockets.allow"},
	{dropped, "allowAllDomains", `list each host in network.allow, or "*"`},
	{dropped, "devices", "list each device in files.write"},
	{dropped, "allowGitConfig", "git's settings are guarded; files.except can lift that"},
	{dropped, "extract onExtractNoMatch decode maskClaims maskDuplicates injectHosts allowPlaintextInject awsPairs " +
		"sigv4 header_injections", "no credential is masked or injected"},
	{dropped, "$schema model env statusLine apiKeyHelper enabledPlugins includeCoAuthoredBy model_provider " +
		"model_providers model_reasoning_effort model_reasoning_summary model_verbosity personality notify notice " +
		"tui history", "it is not about the sandbox"},
}

// nameLeftovers names every key that nothing took, and never its value.
func (c *converter) nameLeftovers() {
	for _, o := range c.objects {
		for m := range o.all() {
			kind, why := dropped, "agentd knows no such setting here; if it restricts anything, that is lost"
			for _, u := range unmatched {
				if slices.Contains(strings.Fields(u.keys), m.key) {
					kind, why = u.kind, u.why
				}
			}
			c.remark(kind, o.name(m.key), why)
		}
	}
}
