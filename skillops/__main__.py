from skillops.cli import main

main()
