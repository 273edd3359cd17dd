"""python -m netbake"""

from netbake.cli import main

main()
