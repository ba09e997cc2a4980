# This does what the packages' own scripts would have done, as far as a node needs it.
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
echo 'sshd:*:100:65534::/run/sshd:/usr/sbin/nologin' >>etc/passwd
echo 'messagebus:*:101:101::/nonexistent:/usr/sbin/nologin' >>etc/passwd
echo 'messagebus:*:101:' >>etc/group
install -m 640 /dev/null etc/shadow
cp usr/share/libc-bin/nsswitch.conf etc/
cp usr/share/openssh/sshd_config etc/ssh/
ln -s mawk usr/bin/awk
rmdir var/run
ln -s /run var/run
mkdir -p etc/systemd/system/multi-user.target.wants root usr/local/bin usr/local/sbin opt
ln -s /lib/systemd/system/ssh.service etc/systemd/system/multi-user.target.wants/
depmod --basedir . "$(ls usr/lib/modules)"
