# What every control plane's sidecars get besides the image. docs/adopting.md has the keys.
# Those of one control plane go on its namespace, in the annotation kegress-settings.
#
# metrics: true
# gateway: attached
# monitor: auto
{}
