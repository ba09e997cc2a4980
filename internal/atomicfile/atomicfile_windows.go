package atomicfile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"slipway/internal/wait"
)

// privateACL stands in for a mode that shuts others out: full control for SYSTEM and Administrators,
// and nothing inherited. A user who is not elevated is added, or could not read their own file.
func privateACL(inheritance string) (*windows.SECURITY_DESCRIPTOR, error) {
	trustees := []string{"SY", "BA"}
	if token := windows.GetCurrentProcessToken(); !token.IsElevated() {
		user, err := token.GetTokenUser()
		if err != nil {
			return nil, err
		}
		trustees = append(trustees, user.User.Sid.String())
	}
	sddl := "D:P"
	for _, trustee := range trustees {
		sddl += "(A;" + inheritance + ";FA;;;" + trustee + ")"
	}
	return windows.SecurityDescriptorFromString(sddl)
}

// create gives a private file its ACL at birth: one set later would not close a handle opened meanwhile.
func create(path string, mode fs.FileMode) (*os.File, error) {
	if mode&0o007 != 0 {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	acl, err := privateACL("")
	if err != nil {
		return nil, err
	}
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_WRITE, 0, attributesWith(acl), windows.CREATE_NEW, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// takeOver has nothing to add to what create did.
func takeOver(*os.File, string, fs.FileMode) error { return nil }

func privateDir(dir string) error {
	descriptor, err := privateACL("OICI")
	if err != nil {
		return err
	}
	acl, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return err
	}
	err = windows.CreateDirectory(name, attributesWith(descriptor))
	if errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		err = windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT,
			windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, acl, nil)
	}
	if err != nil {
		return &fs.PathError{Op: "protect", Path: dir, Err: err}
	}
	return nil
}

func attributesWith(descriptor *windows.SECURITY_DESCRIPTOR) *windows.SecurityAttributes {
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}
}

// replace keeps trying for a moment: Windows will not replace a file that the kubelet or a virus scanner is reading.
func replace(temp, path string) error {
	return wait.Until(context.Background(), 3*time.Second, func(context.Context) error {
		err := os.Rename(temp, path)
		if err == nil || errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
			return err
		}
		return wait.Stop(err)
	})
}

// Windows flushes only a file that is open for writing.
const flushAccess = os.O_WRONLY

// flushDir leaves names to NTFS's own journal.
func flushDir(string) error { return nil }
