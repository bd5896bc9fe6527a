package inherit

import "testing"

func TestWhichLabelsConfine(t *testing.T) {
	for label, want := range map[string]bool{
		"unconfined": false, "vscode (unconfined)": false, "man (complain)": false,
		"man (enforce)": true, "man (kill)": true, "a//&b (mixed)": true, "x (complain) (enforce)": true,
	} {
		if got := appArmorConfines(label); got != want {
			t.Errorf("AppArmor's %q: got %t", label, got)
		}
	}
	for label, want := range map[string]bool{
		"unconfined_u:unconfined_r:unconfined_t:s0-s0:c0.c1023": false,
		"system_u:system_r:unconfined_service_t:s0":             false,
		"unconfined_u:system_r:httpd_t:s0":                      true,
		"staff_u:staff_r:staff_t:s0":                            true,
		"unconfined_t":                                          true,
	} {
		if got := seLinuxConfines(label); got != want {
			t.Errorf("SELinux's %q: got %t", label, got)
		}
	}
}
