ln -sf "$(chroot . sh -c 'command -v sudo-rs')" usr/bin/sudo
test -e etc/sudoers || printf 'root ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n' >etc/sudoers
chmod 440 etc/sudoers
