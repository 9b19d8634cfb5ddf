from leantts.cli import main

main()
