package verdict

import "testing"

func TestOnlyProbesAreTakenForProbes(t *testing.T) {
	for name, want := range map[string]bool{
		"/usr/lib/python3/__pycache__/a.pyc":             true,
		"/var/cache/fontconfig":                          true,
		"/var/cache/fontconfig/4c59-le64.cache-8":        true,
		"/proc/12/clear_refs":                            true,
		"/home/_tmp_12_0123456789abcdef0123456789abcdef": true,
		"/var/cache/fontconfig-other":                    false,
		"/usr/lib/chromium/extensions/planted":           false,
		"/home/dev/clear_refs":                           false,
		"/home/dev/_tmp_12_ab/planted":                   false,
		"/etc/profile.d/_tmp_12_ab.sh":                   false,
		"/home/dev/_tmp_notes":                           false,
	} {
		if got := isProbe(name); got != want {
			t.Errorf("%s: %v", name, got)
		}
	}
}
