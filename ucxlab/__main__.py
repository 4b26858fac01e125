from ucxlab.cli import main

main()
