# ufw tries the kernel's packet filter even when it is off, so the rule is added at the first boot.
cat >etc/systemd/system/first-boot.service <<'END'
[Unit]
ConditionPathExists=!/var/lib/first-boot
After=ufw.service
Before=ssh.service

[Service]
Type=oneshot
ExecStart=/usr/sbin/ufw limit 22/tcp
ExecStart=/usr/sbin/ufw --force enable
ExecStart=/bin/touch /var/lib/first-boot
ExecStart=/bin/sync
END
ln -s ../first-boot.service etc/systemd/system/multi-user.target.wants/
