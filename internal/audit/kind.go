package audit

// Kind is what an event is about.
type Kind string

// The kinds of event.
const (
	File      Kind = "file"
	Exec      Kind = "exec"
	Net       Kind = "net"
	DNS       Kind = "dns"
	Socket    Kind = "socket"
	Syscall   Kind = "syscall"
	Process   Kind = "process"
	Limit     Kind = "limit"
	Tool      Kind = "tool"
	Lifecycle Kind = "sandbox"
	Daemon    Kind = "daemon"
)

// Kinds lists every kind.
var Kinds = []Kind{File, Exec, Net, DNS, Socket, Syscall, Process, Limit, Tool, Lifecycle, Daemon}

// The ops of [Lifecycle] events. The [Daemon] too has OpStart, OpReload and OpExpire.
const (
	OpStart    = "start"
	OpEnd      = "end"
	OpPause    = "pause"
	OpResume   = "resume"
	OpKill     = "kill"
	OpExec     = "exec"
	OpAttach   = "attach"
	OpAdopt    = "adopt"
	OpLeftover = "leftover"
	// OpDrop names in its target the variables that a command was started without.
	OpDrop = "drop"
	// OpHook marks the denials before it as handed to an agent's hook; with the target [AfterFailure], the quiet too.
	OpHook    = "hook"
	OpReload  = "reload"
	OpAsk     = "ask"
	OpApprove = "approve"
	OpReject  = "reject"
	OpGrant   = "grant"
)

// AfterFailure is the target of an [OpHook] event for a tool's call that failed.
const AfterFailure = "failure"

// The ops of [Net] events.
const (
	OpConnect = "connect"
	OpSend    = "send"
	OpAccept  = "accept"
	// OpCut is a connection that a change of rules has closed, and OpRequest the use of a credential.
	OpCut     = "cut"
	OpRequest = "request"
)

// OpUnconfined is the op of a [Process] event for a listed agent that is executed outside every sandbox.
const OpUnconfined = "unconfined"

// The ops of [Daemon] events.
const (
	OpStop     = "stop"
	OpFirewall = "firewall"
	OpLost     = "lost"
	OpRecover  = "recover"
	// These have FIRST-LAST as their target. No record up to LAST is left, or none of that tier.
	// A sandbox's OpExpire is the end of a grant.
	OpExpire        = "expire"
	OpExpireSurplus = "expire_surplus"
	OpExpireAllowed = "expire_allowed"
)

// Action is what was done to a file, where the op alone does not say.
type Action string

// The actions.
const (
	Truncate          Action = "truncate"
	Rename            Action = "rename"
	Link              Action = "link"
	OwnCopy           Action = "own_copy"
	NewFolder         Action = "new_folder"
	NewSymlink        Action = "new_symlink"
	NewSocket         Action = "new_socket"
	NewSpecialFile    Action = "new_special_file"
	Mode              Action = "mode"
	Owner             Action = "owner"
	Times             Action = "times"
	ExtendedAttribute Action = "extended_attribute"
	Attributes        Action = "attributes"
)
