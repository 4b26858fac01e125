# Chromium, in which the tests drive JupyterLab and open the reports.
apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
