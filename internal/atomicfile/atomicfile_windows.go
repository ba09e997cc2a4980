package atomicfile

import (
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// Full control for SYSTEM and Administrators, and nothing inherited.
const privateACL = "D:P(A;;FA;;;SY)(A;;FA;;;BA)"

// restrict stands in for a mode that shuts others out: Windows has only ACLs.
func restrict(temp *os.File, _ string, mode fs.FileMode) error {
	if mode&0o077 != 0 {
		return nil
	}
	descriptor, err := windows.SecurityDescriptorFromString(privateACL)
	if err != nil {
		return err
	}
	acl, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(temp.Name(), windows.SE_FILE_OBJECT,
		windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, acl, nil)
}

// NTFS journals renames, and has no way to flush a folder.
func syncDir(string) error { return nil }
