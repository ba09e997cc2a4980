rm etc/os-release
printf 'NAME="Like RHEL"\nPRETTY_NAME="Debian 12, like RHEL"\nID=like-rhel\nID_LIKE="rhel fedora"\nVERSION_ID=10\n' >etc/os-release
sed -i 's|secure_path=.*|secure_path="/sbin:/bin:/usr/sbin:/usr/bin"|' etc/sudoers
sed -i 's/^SELINUX=.*/SELINUX=enforcing/' etc/selinux/config
echo '/var /var none bind,noexec 0 0' >>etc/fstab

# Unlike RHEL's policy, Debian's keeps firewalld from answering root.
echo '(typepermissive firewalld_t)' >tmp/like-rhel.cil
chroot . semodule --noreload --store default --install /tmp/like-rhel.cil

# The modules that RHEL 10's cloud images lack go into an rpm, in a repository on the host's own disk.
release=$(ls usr/lib/modules)
mkdir -p tmp/extra
find usr/lib/modules -name 'br_netfilter.ko*' -o -name 'nft_compat.ko*' -o -name 'xt_*.ko*' -o -name 'ip*_tables.ko*' >tmp/list
tar -c -T tmp/list --remove-files | tar -x -C tmp/extra
chroot . depmod "$release"
cat >tmp/extra.spec <<END
Name: kernel-modules-extra
Version: ${release%%-*}
Release: 1
Summary: More modules for the kernel
License: GPL-2.0-only
AutoReqProv: no
Provides: kernel-modules-extra-$release
%define __os_install_post %{nil}
%define _build_id_links none
%description
More modules for the kernel.
%install
cp -a /tmp/extra/. %{buildroot}
%files
$(sed 's|^|/|' tmp/list)
END
mount -t proc proc proc
chroot . rpmbuild -bb --quiet --define '_topdir /tmp/rpm' --define '_rpmdir /usr/share/repository' /tmp/extra.spec
chroot . createrepo_c --quiet /usr/share/repository
umount proc
rm -r tmp/*
mkdir -p etc/yum.repos.d etc/dnf/vars
echo 10 >etc/dnf/vars/releasever
printf '[baseos]\nname=BaseOS\nbaseurl=file:///usr/share/repository\ngpgcheck=0\n' >etc/yum.repos.d/baseos.repo
# On RHEL the package's own script runs depmod. Here rpm knows of no shell to run one with.
cat >usr/sbin/dnf <<'END'
#!/bin/sh
/usr/bin/dnf "$@" || exit
case " $* " in *" install "*) depmod ;; esac
END
chmod 755 usr/sbin/dnf
